# One image for all three services: `smallhours serve scheduler|runner|grants`.
FROM python:3.11-slim AS build
RUN pip install --no-cache-dir 'uv>=0.14,<0.15'
ENV UV_PROJECT_ENVIRONMENT=/opt/smallhours UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /source
# Dependencies change less often than code, so they get a layer of their own.
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --no-install-project
COPY README.md ./
COPY src src
COPY services services
RUN uv sync --frozen --no-dev --no-editable

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home smallhours
COPY --from=build /opt/smallhours /opt/smallhours
ENV PATH=/opt/smallhours/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
ENTRYPOINT ["smallhours"]
CMD ["--help"]
