"""The kinds of text that change without being news.

Each rule masks the moving part of a line and leaves the rest, so a real change beside it still
shows. Every rule needs a cue: a bare number or date is news. Repeats are bounded, to keep matching
linear on hostile text.
"""

import re
import unicodedata

from . import counters
from .page import MASK, PRICE, Line, has_digit


def _rule(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_MONTH = (
    r"(?:jan(?:uary?|vier)?|feb(?:ruary?)?|mar(?:ch|s|zo)?|märz|apr(?:il)?|ma[yi]o?|jun[ei]?o?"
    r"|jul[yi]?o?|aug(?:ust)?|sep(?:t|tember|tembre|tiembre)?|o[ck]t(?:ober|obre|ubre)?"
    r"|nov(?:ember|embre|iembre)?|de[cz](?:ember)?|février|avril|juin|juillet|août|décembre"
    r"|enero|febrero|abril|agosto|diciembre)\b\.?"
)
_WEEKDAY = r"(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\b[.,]?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|er|\.)?"
DATE = (
    rf"(?:{_WEEKDAY} )?(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{2,4}}"
    rf"|{_MONTH},? \d{{4}}|{_MONTH} {_DAY}(?:,? \d{{4}})?"
    rf"|{_DAY}[ -](?:of |de )?{_MONTH}(?:,?[ -](?:de )?\d{{4}})?|\d{{4}}年 ?\d\d?月 ?\d\d?日)"
)
_ZONE = r"(?: ?[ap]\.?m\b\.?)?(?: ?(?:z|utc|gmt|[a-z]{1,2}[sd]t|[cep]e?t)\b)?(?: ?[+-]\d\d:?\d\d)?"
_TIME = rf"\d\d?:\d\d(?::\d\d(?:\.\d{{1,9}})?)?{_ZONE}"
_SECONDS = rf"\d\d?:\d\d:\d\d(?:\.\d{{1,9}})?{_ZONE}"
_AT = r"(?:t|,? (?:at |- )?)"
_MOMENT = rf"(?:{DATE}(?:{_AT}{_TIME}(?: \d{{4}})?)?|{_TIME}(?:,? (?:on )?{DATE})?)"
_UNIT = r"(?:(?:second|sec|minute|min|hour|hr|day|week|wk|month|mo|year|yr)s?|[smhdwy])\b"
_SPAN = rf"(?:\d{{1,4}} ?|(?:an?|one|two|three|a few|several) ){_UNIT}"
_NO_VERB = r"(?! (?:are|is|will|can|cannot|may|do|must)\b)"
_AGO = (
    # "Bought more than 30 days ago" is a term of sale.
    r"(?:(?:over|about|almost|around|nearly|less than(?= a| 1 m)) )?"
    r"(?:(?<!more than )(?<!less than )(?<!at least )(?<!up to )(?<!from )|(?=an? |1 min))"
    rf"(?:{_SPAN},? (?:and )?){{1,3}}ago{_NO_VERB}"
    r"|(?<=[·•] )(?:yesterday|last (?:week|month|year))$|just now|(?:a )?moments? ago"
    r"|(?:vor|il y a|hace|há) (?:(?:über|etwa|plus d[e']|más de) ?)?(?:\d{1,3}|eine[mr]|une?|una) "
    r"(?:se[ckgm]|min|stund|tag|woch|monat|jahr|heur|jour|mois|an|hora|d[ií]a|mes|año)\w{0,6}"
)
_RECENTLY = r"today|yesterday|(?:this|last) (?:week|month|year)"
_STAMP = (
    r"(?<!be )(?:updated|modified|published|built|generated|edited|reviewed|revised|refreshed"
    r"|checked|deployed|synced|rendered|retrieved|posted|compiled|created"
    r"|la(?:te)?st (?:change|build|revision|update|modification|sync|deploy)d?"
    r"|(?:build|publish|server|current|local) (?:date|time)|today is"
    # "Discontinued as of 1 March" is an announcement.
    r"|(?:^|[(|·] ?|(?:data|current|accurate|correct|prices|rates|figures|status) )as of"
    r"|aktualisier(?:t|ung)|geändert|\bstand:|mise? à jour|modifiée?|ac?tualiza(?:do|ción|ção)"
    r"|aggiorna(?:to|mento)|bijgewerkt|обновлено|更新(?:日|时间)?)"
    r"(?:[ :：,-]|\b(?:on|at|in|was|date|as of|am|le|el|il|em|op)\b){0,8}"
)
_GENERATORS = (
    "sphinx|hugo|jekyll|mkdocs|doxygen|pelican|docusaurus|wordpress|drupal|javadoc|doxia|gatsby"
    "|asciidoctor|antora|pkgdown|docutils|alabaster|discourse|mediawiki|phpbb|ghost|jbake"
    "|jsdoc|typedoc|rustdoc|pdoc|rdoc|vitepress|vuepress|hexo|eleventy|zola|mdbook|quarto|texinfo"
)
_YEARS = r"(?:19|20)\d\d(?: ?[-,] ?(?:(?:19|20)?\d\d|present)){0,9}(?!\d)"

_RELATIVE = _rule(
    rf"\b(?:{_AGO})\b|\d{{1,3}} ?(?:秒|分钟?|時間|小时|日|天|週間|[かヶ个]月|年)前(?!まで)"
)
_STAMPED = _rule(
    rf"({_STAMP})(?:(?:by|from) [\w.-]{{1,40}}(?: [\w.-]{{1,30}})? on )?"
    rf"(?:{_MOMENT}|(?:{_RECENTLY}|{MASK})(?:{_AT}{_TIME})?"
    rf"|\d{{10,13}}\b|(?:more|less) than {_SPAN} ago{_NO_VERB})"
    # Documentation sites add the last author, or the last commit.
    r"(?::.{1,200}\([0-9a-f]{7,40}\)$| by [\w.-]{1,30}(?: [\w.-]{1,30}){0,2}$)?"
)
# A stamp ends at its date. "Prices updated on 1 June apply to renewals" goes on, as a sentence.
_GOES_ON = re.compile(
    r",? (?!(?:by|for|with|using|from|in|at|on|via|von|um|par|por|build|commit|revision)\b)"
    r"[a-z]{2,20} [a-z]{1,20}\b"
)
_ONLY_A_TIME = _rule(rf"{_RECENTLY}|{DATE}{_AT}{_SECONDS}(?: \d{{4}})?")
_TIMESTAMP = _rule(rf"\b{DATE}{_AT}{_SECONDS}(?: \d{{4}})?|\b{_SECONDS}")
_DEADLINE = _rule(
    r"\b(?:ends?|until|expires?|starts?|begins?|opens?|closes?|from|deadline|due|effective|will"
    r"|scheduled|maintenance|before|after|next|daily|hours)\b"
)
_RESERVED = "rights reserved|rechte vorbehalten|droits réservés|derechos reservados"
_COMPANY = r"\b(?:inc|llc|ltd|gmbh|corp)\.?$"
_COPYRIGHT = _rule(rf"©|\(c\)|copyright|&copy|{_RESERVED}|{_COMPANY}")
_COPYRIGHT_YEARS = _rule(
    r"((?:©|\(c\)|copyright|&copy)"
    rf"(?:(?!\b(?:before|after|until|in|on|from|act|law)\b)\D){{0,50}}?){_YEARS}"
    rf"|\b{_YEARS}(?=[^\d]{{0,50}}(?:©|{_RESERVED}))"
    rf"|^{_YEARS}(?= [^\d:-]{{1,30}}{_COMPANY})"
)
_MACHINE_MADE = _rule(
    r"(?<![^\W_])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    # Short and in capitals, it is more likely a voucher such as FEB2027.
    r"|(?<!code )(?=[a-f]{0,63}\d)(?=\d{0,63}[a-f])(?:[0-9a-f]{12,64}|(?-i:[0-9a-f]{7,11}))"
    r"|(?<=-)g[0-9a-f]{7,40}"
    r"|(?=(?:[a-z]{0,20}\d{1,20}[a-z]){3})[a-z0-9]{20,200}"
    r"|(?:build|commit|revision|rev|deploy(?:ment)?)(?: id)?[ :#]{1,3}r?\d[\d.-]{3,20}(?! ?[\w+,])"
    r"|(?:request|ray|trace|session|correlation|visitor) (?:id|no|number)[ :#.]{1,3}[\w-]{1,80}"
    r"|reference #\d\d?(?:\.[0-9a-f]{4,12}){3}"
    r"|your ip(?: address)?(?: is)?:? [\d.:a-f]{7,45}"
    r"|(?:generated|rendered|loaded|served|processed) in \d{1,5}(?:\.\d{1,9}) ?(?:ms|s|sec\w{0,4})"
    r"|(?:page|template)(?::| (?:generated|rendered|loaded|served) in) \d{1,5} ?ms"
    r"|(?:served by|server:|host:|node:) [a-z]{1,20}-[a-z-]{0,20}\d[\w.-]{0,30}"
    r"|\d{1,3}[ -]min(?:ute)?s? read(?!-)"
    r"|\d\d? ?[+x*] ?\d\d? ?(?==|\?))(?!\w)"
    r"|(?<=\S)[?&](?:v|ver|t|ts|_|cb|hash|rev|utm_\w{1,20}|_ga|_gl)=[\w.%-]{1,100}"
)
# A credit, unlike "Requires WordPress 6.5" or "Hugo 0.140 is out".
_GENERATOR = _rule(
    r"(\b(?:built|made|created|generated|powered|rendered|produced)\b.{0,80}?"
    rf"\b(?:by|with|using) (?:[a-z]{{1,12}} ){{0,2}})"
    rf"(?:{_GENERATORS})\b[^.!?]{{0,20}}?\d[\d.]{{1,12}}"
    r"(?: (?:&|and) \w{1,20} v?\d[\d.]{1,12})?"
)
_FOOTER_GENERATOR = _rule(rf"\b({_GENERATORS}) v?\d[\d.]{{1,12}}")
_DAYS, _HOURS, _MINUTES, _SECS = (
    rf"(?:\d{{1,3}} ?(?:{unit})\b[ :,]{{0,3}})"
    for unit in ("d|days?", "h|hrs?|hours?", "m|min(?:ute)?s?", "s|sec(?:ond)?s?")
)
_TICKS = rf"(?=\d){_DAYS}?{_HOURS}?{_MINUTES}?{_SECS}?(?<!\d)(?!\d)"
_COUNTDOWN = _rule(
    rf"\b(?:(?<=ends in ){_TICKS}(?<=\D)(?=\W*$)|{_TICKS}(?=left\b|remaining|to go\b)"
    rf"|{_DAYS}{_HOURS}{_MINUTES}{_SECS}?|{_HOURS}{_MINUTES}{_SECS}|{_DAYS}{_SECONDS}"
    rf"|(?<=in ){_SECONDS}|\d\d(?: ?: ?\d\d){{3}}\b|\d\d : \d\d : \d\d\b)"
)
_TERM = _rule(r"\b(?:trial|subscription|plan|period|contract|support)\b")

# In a menu, a figure on its own or in brackets is a badge: stars, open jobs, posts in a category.
_BADGE = _rule(r"^\d{1,3}(?:(?:\.\d)?k|,\d{3})?\+?$|\(\d{1,6}\)$|(?<= )\d{1,3}\.\dk$")
_STATUS = _rule(
    r"(?:(?:service|system) )?status:? ?(?:available|operational|degraded|unknown|loading)\W*"
    r"|all (?:systems|services) (?:are )?\w+\W*|(?:partial(?:ly)?|minor|major|degraded) "
    r"(?:\w+ )?(?:outage|service|performance)"
)
_TODAY = _rule(rf"(?={_WEEKDAY}){_MOMENT}|{_TIME}")

SUGGESTIONS = _rule(
    r"(?:(?:related|similar|recommended|suggested|popular|trending|recently viewed) "
    r"(?:articles|posts|products|items|stories|content|reading|topics)"
    r"|you (?:may|might) also (?:like|enjoy)|(?:customers|people) also \w+|recommended for you):?"
)
_INTERFACE = _rule(
    r"[\s•·|×/>›→.…#]+|\W{0,3}(?:(?:skip|jump|back"
    r"|scroll) to (?:the )?(?:main )?(?:content|navigation|top|footer|main)"
    r"|loading|please wait|(?:toggle|open|close) (?:main )?(?:menu|navigation|sidebar|theme|search)"
    r"|menu|close|dismiss|copy(?: link| page| code| to clipboard)?|copied|(?:ctrl|⌘) ?\+? ?k"
    r"|(?:was|did) this (?:\w+ ){0,2}(?:helpful|your question)|advertisement|opens in a new \w+"
    r"|(?:manage )?cookies? (?:settings|preferences)|manage cookies"
    r"|.{0,80}\b(?:enable javascript|javascript (?:is|must be) (?:\w+ )?(?:required"
    r"|disabled|enabled)"
    r"|without javascript|requires javascript).{0,120})\W{0,3}"
)
_HIDDEN_EMAIL = _rule(r"\[email\W?protected\]")
_EMAIL = _rule(r"\[email\W?protected\]|[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,5}")

_TYPOGRAPHY = {
    **dict.fromkeys(map(ord, "‐‑‒–—−"), "-"),
    **dict.fromkeys(map(ord, "‘’"), "'"),
    **dict.fromkeys(map(ord, "Ⓒⓒ"), "©"),
    **dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u2060\ufeff\ufe0f®™¶↗▾🔗")),
}
_MONTH_NAME = _rule(
    r"\b(jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t"
    r"|tember|ober|ember)\b"
)
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_EMPTY_CENTS = re.compile(r"[.,]00\b|(?<=\.\d)0\b")
_TRAILING_ZEROS = re.compile(r"\.0+\b|(\.\d*?[1-9])0+\b")
# Spaces and punctuation carry meaning only inside numbers ("1.5", "9-17") and as a sign ("-5").
_PUNCTUATION = re.compile(
    r"""[\s,:;!?'"“”„«»()\[\]•·→›_](?:(?<!\d.)|(?!\d))|[.#-](?!\d)(?<![CFcf]#)"""
)
_WORD = re.compile(
    rf"[\u2e80-\ud7ff]|[^\W\u2e80-\ud7ff]+(?:[.,:/-]\d+)*|[^\w\s.,:;!?'\"“”(){MASK}-]"
)
_LIST_SEPARATOR = re.compile(r",? (?:and|or|&) |, | ?[•·] ?")


def mask(line: Line, in_plan: bool = False) -> str:
    """The line with its noise masked. `in_plan` says that a round figure may be a plan's limit."""
    text = line.text
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(_TYPOGRAPHY))
    if line.zone == "data":
        return _TRAILING_ZEROS.sub(r"\1", text)
    if _ONLY_A_TIME.fullmatch(text):
        return MASK
    if line.zone in ("menu", "footer"):
        if _STATUS.fullmatch(text) or _TODAY.fullmatch(text):
            return MASK
        if not (line.path and text.isdigit()):  # Under a heading, it may be a plan's price.
            text = _BADGE.sub(MASK, text)
    text = _STAMPED.sub(_mask_stamp, _RELATIVE.sub(MASK, text))
    if not has_digit(text):
        return text
    if _COPYRIGHT.search(text):
        text = _COPYRIGHT_YEARS.sub(rf"\1{MASK}", text)
    if not _TERM.search(text):
        text = _COUNTDOWN.sub(MASK, text)
    if not _DEADLINE.search(text):
        text = _TIMESTAMP.sub(MASK, text)
    text = (_FOOTER_GENERATOR if line.zone == "footer" else _GENERATOR).sub(rf"\1{MASK}", text)
    text = counters.mask(_MACHINE_MADE.sub(MASK, text), in_plan)
    text = PRICE.sub(lambda price: _EMPTY_CENTS.sub("", price[0]), text)
    return _MONTH_NAME.sub(r"\1", _THOUSANDS.sub("", text))


def _mask_stamp(stamp: re.Match[str]) -> str:
    return stamp[0] if _GOES_ON.match(stamp.string, stamp.end()) else stamp[1] + MASK


def amounts(text: str) -> list[str]:
    """The prices in a text, however they are spelled: "$1,000.00" is "$1000"."""
    return [
        _THOUSANDS.sub("", _EMPTY_CENTS.sub("", price)).replace(" ", "")
        for price in PRICE.findall(text)
    ]


def squash(masked: str) -> str:
    """What is left when letter case, spacing and punctuation are set aside."""
    return _PUNCTUATION.sub("", masked.casefold().replace("&", "and").replace(MASK, ""))


def words(line: Line) -> list[str]:
    return _WORD.findall(mask(line).casefold())


def is_interface(text: str) -> bool:
    """Controls and placeholders, which say nothing about the business."""
    return len(text) < 250 and _INTERFACE.fullmatch(text) is not None


def is_all_noise(line: Line) -> bool:
    """Whether the line is a stamp or a counter and no more, so that it may come or go unsaid."""
    masked = mask(line)
    is_offer = PRICE.search(masked) or _COUNTDOWN.search(line.text)
    return MASK in masked and len(re.findall(r"\w+", masked)) <= 2 and not is_offer


def is_same(before: Line, after: Line) -> bool:
    """Noise that shows only when the two versions are seen together."""
    old, new = before.text, after.text
    if _HIDDEN_EMAIL.search(old + new):
        return squash(_EMAIL.sub(MASK, old)) == squash(_EMAIL.sub(MASK, new))
    # Feeds show "6 days ago" and then, as the entry ages, its date.
    if _RELATIVE.search(old) and not _RELATIVE.search(new):
        return squash(_RELATIVE.sub(MASK, old)) == squash(re.sub(f"(?i){_MOMENT}", MASK, new))
    if counters.crept(old, new):
        old_key, new_key = (squash(counters.mask_usage(mask(line))) for line in (before, after))
        if old_key == new_key:
            return True
    if counters.is_running_total(old, new):
        return True
    return old != new and _as_list(old) == _as_list(new)


def _as_list(text: str) -> tuple[str, list[str]]:
    """A list written in one line, such as "Works with: Slack, Jira and Zoom", in a fixed order."""
    lead, _, listed = text.rstrip(".").rpartition(": ")
    items = _LIST_SEPARATOR.split(listed)
    if len(items) < 3:
        return text, []
    if not lead and len(opening := items[0].split()) > 1 and opening[-2].islower():
        lead, items[0] = " ".join(opening[:-1]), opening[-1]
    # A bare figure takes its meaning from its position.
    return (
        (text, []) if any(item[:1] in "$€£0123456789" for item in items) else (lead, sorted(items))
    )
