"""A figure's sheets as files: a PDF with a page for each, and a PNG with one below the other."""

from io import BytesIO

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from PIL import Image, PngImagePlugin

DPI = 150
MAX_SHEETS_IN_PNG = 8
_SHEET_HEIGHTS_KEY = "Sheet heights"


def as_png(sheets: list[Figure], metadata: dict[str, str]) -> bytes:
    """The first sheets as one picture, which records their heights."""
    pictures = [_rasterised(sheet) for sheet in sheets[:MAX_SHEETS_IN_PNG]]
    heights = [picture.height for picture in pictures]
    width = max(picture.width for picture in pictures)
    stacked = Image.new("RGB", (width, sum(heights)), "white")
    for index, picture in enumerate(pictures):
        stacked.paste(picture, (0, sum(heights[:index])))

    text_chunks = PngImagePlugin.PngInfo()
    for key, value in metadata.items():
        text_chunks.add_text(key, value)
    text_chunks.add_text(_SHEET_HEIGHTS_KEY, " ".join(map(str, heights)))
    stream = BytesIO()
    stacked.save(stream, "png", dpi=(DPI, DPI), pnginfo=text_chunks)
    return stream.getvalue()


def _rasterised(sheet: Figure) -> Image.Image:
    sheet.set_dpi(DPI)
    canvas = FigureCanvasAgg(sheet)
    pixels, size = canvas.print_to_buffer()  # type: ignore[no-untyped-call]
    # The layout is computed once, for both formats. With any engine, `savefig` would draw twice.
    sheet.set_layout_engine(None)
    return Image.frombytes("RGBA", size, pixels)


def sheets_in_png(png: bytes) -> list[Image.Image]:
    """The pictures that `as_png` has stacked."""
    stacked = Image.open(BytesIO(png))
    pictures = []
    top = 0
    for height in map(int, stacked.info[_SHEET_HEIGHTS_KEY].split()):
        pictures.append(stacked.crop((0, top, stacked.width, top + height)))
        top += height
    return pictures


def as_pdf(sheets: list[Figure], metadata: dict[str, str]) -> bytes:
    stream = BytesIO()
    with PdfPages(stream, metadata={**metadata, "CreationDate": None}) as pages:
        for sheet in sheets:
            pages.savefig(sheet, dpi=DPI)
    return stream.getvalue()
