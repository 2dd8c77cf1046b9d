"""Tells a page from the things that servers send in its place with a 200."""

import re
from urllib.parse import urlsplit

from . import noise
from .extract import Page, extract, extract_text
from .page import Line, Unreadable, has_price

_SHORT = 1_200
_TINY = 200
_SENTENCE = 60

_STAND_INS = {
    "a bot wall stands in its place": (
        r"just a moment|attention required|one more step"
        r"|access (?:to this page (?:has been|is) )?denied"
        r"|(?:checking|verifying) (?:your browser|if the site|(?:that )?you are (?:a )?human).*"
        r"|(?:please )?(?:verify|confirm|prove) (?:that )?you(?: are|'re) (?:a "
        r"|not a )?(?:human|robot).*"
        r"|are you (?:a )?(?:robot|human)|(?:\w+ )?security check(?:point)?|human verification"
        r"|pardon our interruption|(?:sorry, )?you(?: have|'ve) been blocked"
        r"|request (?:un\w+|blocked).*"
        r"|(?:please )?(?:complete|solve) the (?:captcha|security check).*|captcha|bot verification"
        r"|.*unusual traffic.*|enable javascript and cookies to continue"
        r"|making sure you're not a bot"
        r"|press (?:&|and) hold.*|ddos protection by.*|performing security verification"
    ),
    "it shows an error page": (
        r"(?:(?:oops|sorry|uh.oh|whoops)\W+)?(?:"
        r"(?:(?:http )?error\W*)?[45]\d\d(?:\W+(?:error|(?:page |file )?not found|forbidden))?"
        r"|(?:(?:error\W*)?[45]\d\d\W+)?(?:(?:page |file |article )?not found|forbidden|bad gateway"
        r"|internal server error|server error|gateway time-?out|too many requests"
        r"|(?:service|site|page|content) (?:is )?(?:temporarily |currently )?unavailable)"
        r"|(?:th(?:is|at|e) )?(?:page|content"
        r"|site)(?: you.{0,30})? (?:is ?n[o']t (?:available|working)"
        r"|does ?n[o']t exist|(?:could|can) ?n?[o']t be (?:found|loaded|reached)"
        r"|is no longer available"
        r"|was not found).*|we (?:could|can) ?n?[o']t find (?:that|the|this) page.*"
        r"|something(?: has)? (?:went|gone) wrong(?! while submitting).*|error|application error.*"
        r"|an? (?:\w+ )?error (?:has )?occurred.*|error establishing a database connection"
        r"|(?:(?:we are|we're|site is) )?(?:temporarily |currently )?(?:down for|under(?:going)?) "
        r"(?:scheduled )?maintenance.*|we'll be (?:right )?back(?: soon| shortly)?"
        r"|.{0,30}not available in your (?:country|region).*|(?:this )?domain (?:is"
        r"|may be) for sale"
        r"|seite nicht gefunden|page (?:introuvable|non trouvée)|página no encontrada"
        r"|ページが見つかりません)"
    ),
    "it asks for a login": (
        r"(?:please |you (?:must|need to) )?(?:sign|log) ?in (?:to (?:continue|view|see"
        r"|your)|required).*"
        r"|(?:authentication|authorization|login) required"
    ),
}
_PATTERNS = {
    cause: re.compile(rf"\W*(?:{pattern})\W*", re.IGNORECASE)
    for cause, pattern in _STAND_INS.items()
}
_TITLE_SEPARATOR = re.compile(r" [-|–—·:] ")
_HOME = re.compile(r"(?:/[a-z]{2}(?:[-_][a-z]{2})?)?(?:/(?:index\.\w+|home))?/?", re.IGNORECASE)
_LOGIN = re.compile(r"/(?:log[-_]?in|sign[-_]?in|sso|oauth2?|authorize)\b", re.IGNORECASE)
_NOT_TEXT = re.compile("[\0-\x08\x0e-\x1a\ufffd]")


def read(text: str, content_type: str, selector: str, baseline: list[Line]) -> list[Line]:
    """The lines to watch, or Unreadable with the cause."""
    kind = content_type.partition(";")[0].strip().lower()
    opening = text[:2_000]
    if kind == "application/pdf" or opening.startswith("%PDF"):
        raise Unreadable("it is a PDF, not a web page")
    if kind.startswith(("image/", "audio/", "video/")) or (
        len(_NOT_TEXT.findall(opening)) * 10 > len(opening)
    ):
        raise Unreadable("it is binary data, not a web page")
    is_plain = kind in ("text/plain", "text/markdown", "text/csv", "application/json")
    is_markup = not is_plain or opening.lstrip()[:9].lower().startswith(("<!doctype", "<html"))
    page = extract(text, selector) if is_markup else extract_text(text)
    _check(page, [] if selector else baseline)
    if not page.selected:
        raise Unreadable("its selector matches no text on the page")
    return page.selected


def _check(page: Page, baseline: list[Line]) -> None:
    main = _main_text(page.lines)
    if _size(main) < _SHORT:
        main = [text for text in main if not noise.is_interface(text)]
    known, size = _main_text(baseline), _size(main)
    is_thin = size < _SHORT and not any(map(has_price, main))
    has_collapsed = _size(known) > min(max(_SHORT, 10 * size), max(3 * _SHORT, 5 * size))
    fresh = list({*main} - {*known}) if has_collapsed else []
    # On a long page only the headline counts, and on a very long one an error is a topic.
    signs = [page.headline] if size < 4 * _SHORT else []
    if is_thin:
        signs += main[: 6 if size < 2 * _TINY else 2]
        if page.lines and page.lines[0].zone == "title":
            signs += _TITLE_SEPARATOR.split(page.lines[0].text)
    if _size(fresh) < _SHORT:
        signs += fresh
    for cause, pattern in _PATTERNS.items():
        if any(pattern.fullmatch(sign[:300].replace("’", "'")) for sign in signs):
            raise Unreadable(cause)
    if is_thin:
        _check_thin(page, size)
    if has_collapsed and _size(fresh) < _SENTENCE and not any(map(has_price, fresh)):
        raise Unreadable("nearly all of its text is missing, as when a page fails to render")


def _check_thin(page: Page, size: int) -> None:
    if page.has_password and size < 3 * _TINY:
        raise Unreadable("it asks for a login")
    awaits_scripts = page.has_empty_app or any(
        "javascript" in line.text.lower() and noise.is_interface(line.text) for line in page.lines
    )
    if (not size and page.has_scripts) or (size < _TINY and awaits_scripts and not page.headline):
        raise Unreadable("it is an empty shell that renders only in a browser, with JavaScript")
    if not size and not any(has_price(line.text) for line in page.lines):
        raise Unreadable("it is empty: there is no text on it")


def _size(texts: list[str]) -> int:
    return sum(map(len, texts))


def _main_text(lines: list[Line]) -> list[str]:
    return [line.text for line in lines if line.zone == "main"]


def check_landing(asked: str, landed: str) -> None:
    """Refuse a redirect to a login or to the home page: neither is the page asked for."""
    source, target = urlsplit(asked), urlsplit(landed)
    if _LOGIN.search(target.path) and not _LOGIN.search(source.path):
        raise Unreadable("it redirects to a login")
    if _HOME.fullmatch(target.path) and not _HOME.fullmatch(source.path):
        # example.com/docs may well have become docs.example.com.
        subdomain = (target.hostname or "").partition(".")[0]
        if subdomain not in source.path.lower().split("/"):
            raise Unreadable("it now redirects to the home page", "gone")
