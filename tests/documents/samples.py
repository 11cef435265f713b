"""Small files of each binary format, built from their parts."""

import io
import zipfile

SCHEMAS = "http://schemas.openxmlformats.org"
LINKS = f"{SCHEMAS}/officeDocument/2006/relationships"
PICTURE = "q 600 0 0 800 0 0 cm BI /W 1 /H 1 /CS /G /BPC 8 ID x EI Q "


def archive(parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in parts.items():
            packed.writestr(name, content)
    return file.getvalue()


def relationships(*links):
    """Each link is (id, type, target)."""
    each = (f'<Relationship Id="{i}" Type="{LINKS}/{k}" Target="{t}"/>' for i, k, t in links)
    start = f'<Relationships xmlns="{SCHEMAS}/package/2006/relationships">'
    return f"{start}{''.join(each)}</Relationships>"


def text_at(x, y, text, size=10, font="Plain"):
    return f"BT /{font} {size} Tf {x} {y} Td ({text}) Tj ET "


def lines_at(x, y, *lines):
    return "".join(text_at(x, y - 13 * n, line) for n, line in enumerate(lines))


def pdf(*pages, trailer="", fields=(), page_keys="", to_unicode=""):
    """`fields` are the annotations of the first page. `to_unicode` is the font Own's map."""
    font = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica{}>>"
    fonts = (
        f"/Plain{font.format('')}/Bold{font.format('-Bold')}/Own{font.format('/ToUnicode 3 0 R')}"
    )
    first_field = 4 + 2 * len(pages)
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    widgets = " ".join(f"{first_field + n} 0 R" for n in range(len(fields)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[{widgets}]>>>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>",
        f"<</Length {len(to_unicode)}>>\nstream\n{to_unicode}\nendstream",
    ]
    for page in pages:
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources<</Font<<{fonts}>>>>"
            f"/Annots[{widgets}]{page_keys}/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(page)}>>\nstream\n{page}\nendstream",
        ]
    objects += (f"<</Type/Annot/Subtype/Widget/T(f{n}){keys}>>" for n, keys in enumerate(fields))
    body = "".join(f"{n} 0 obj\n{content}\nendobj\n" for n, content in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R{trailer}>>\n%%EOF".encode("latin-1")


def workbook(fill):
    """`fill` is given openpyxl's first sheet."""
    import openpyxl

    fill((book := openpyxl.Workbook()).active)
    book.save(file := io.BytesIO())
    return file.getvalue()
