"""CreditService."""

from datetime import datetime

from smallhours.runner.v1 import credits_pb2 as pb
from smallhours.service import audit, checks
from smallhours.service.paging import Page
from smallhours.type.v1.access_pb2 import Principal
from smallhours_runner import settings
from smallhours_runner.credits import accounts, funding, ledger, prices
from smallhours_runner.runtime import Runtime


class CreditHandlers:
    def __init__(self, runtime: Runtime) -> None:
        self._db = runtime.db
        # A wrong price stops the runner now, and not a run at night.
        settings.MODEL_PRICE(runtime.env)

    async def AddCredit(
        self, request: pb.AddCreditRequest, caller: Principal
    ) -> pb.AddCreditResponse:
        entry = await funding.book(self._db, caller, funding.top_up(request))
        return pb.AddCreditResponse(entry=entry)

    async def AdjustCredit(
        self, request: pb.AdjustCreditRequest, caller: Principal
    ) -> pb.AdjustCreditResponse:
        entry = await funding.book(self._db, caller, funding.adjustment(request))
        return pb.AdjustCreditResponse(entry=entry)

    async def SetSubscription(
        self, request: pb.SetSubscriptionRequest, caller: Principal
    ) -> pb.SetSubscriptionResponse:
        entry = await funding.book(self._db, caller, funding.subscription(request))
        return pb.SetSubscriptionResponse(entry=entry)

    async def GetBalance(
        self, request: pb.GetBalanceRequest, caller: Principal
    ) -> pb.GetBalanceResponse:
        account = await accounts.get(self._db.pool, caller.user_id)
        return pb.GetBalanceResponse(**account._asdict())

    async def ListLedger(
        self, request: pb.ListLedgerRequest, caller: Principal
    ) -> pb.ListLedgerResponse:
        page = Page(request, datetime, int)
        rows, token = page.cut(
            await ledger.entries(self._db.pool, caller.user_id, request.filter, page),
            lambda row: (row["create_time"], row["id"]),
            lambda row: len((row["labels"] + row["reason"]).encode()),
        )
        return pb.ListLedgerResponse(entries=map(ledger.as_entry, rows), next_page_token=token)

    async def SumLedger(
        self, request: pb.SumLedgerRequest, caller: Principal
    ) -> pb.SumLedgerResponse:
        page = Page(request, str)
        found = await ledger.sums(self._db.pool, caller.user_id, request, page)
        if not (found or request.group_by):
            found = [pb.LedgerSum()]
        sums, token = page.cut(found, lambda each: [each.key])
        return pb.SumLedgerResponse(sums=sums, next_page_token=token)

    async def PutPrice(self, request: pb.PutPriceRequest, caller: Principal) -> pb.PutPriceResponse:
        async with self._db.transaction() as conn:
            price = await prices.put(conn, request.price)
            details = {field.name: str(value) for field, value in price.ListFields()}
            entry = audit.Entry(caller, "price.put", price.model, details=details)
            await audit.record(self._db, conn, entry)
        return pb.PutPriceResponse(price=price)

    async def ListPrices(
        self, request: pb.ListPricesRequest, caller: Principal
    ) -> pb.ListPricesResponse:
        page = Page(request, str)
        [after] = page.after or [""]
        found = await prices.listing(self._db.pool, after, page.limit)
        shown, token = page.cut(found, lambda price: [price.model])
        return pb.ListPricesResponse(prices=shown, next_page_token=token)

    async def DeletePrice(
        self, request: pb.DeletePriceRequest, caller: Principal
    ) -> pb.DeletePriceResponse:
        model = checks.text("model", request.model, checks.MAX_ID, required=True).strip()
        async with self._db.transaction() as conn:
            if not await prices.delete(conn, model):
                raise checks.not_found("price", model)
            await audit.record(self._db, conn, audit.Entry(caller, "price.delete", model))
        return pb.DeletePriceResponse()
