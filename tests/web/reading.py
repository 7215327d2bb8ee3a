"""Reads a page as a browser would."""

from bs4 import BeautifulSoup


def soup_of(answer, status=200):
    assert answer.status_code == status, answer.text
    return BeautifulSoup(answer.text, "html.parser")


def text_of(element):
    return " ".join(element.get_text().split())


def fields_of(answer, status=200):
    """What the rule editor or the skip form would send."""
    fields = {}
    for field in soup_of(answer, status).select("[data-draft] :is(input, select, textarea)"):
        if field.name == "select":
            value = (field.select_one("[selected]") or field.option)["value"]
        elif field.name == "textarea":
            value = field.get_text().removeprefix("\n").replace("\n", "\r\n")
        elif field.get("type") in ("checkbox", "radio") and not field.has_attr("checked"):
            continue
        else:
            value = field.get("value", "on")
        fields.setdefault(field["name"], []).append(value)
    return fields
