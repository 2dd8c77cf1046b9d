"""A sample Competitor Watch workspace, broken on purpose, and the little site that it watches.

The five faults: a row listed twice; a row with no URL; a page that changes on every fetch; a vague
brief about prices, pointed at a home page with none; and a prompt that asks for an email.
"""

from smallhours.sample.pages import PLANTED
from smallhours.sample.site import PROMPT, Site, serve

__all__ = ["PLANTED", "PROMPT", "Site", "serve"]
