"""Makes the pictures in docs/images from a real JupyterLab: `python scripts/screenshots.py [SCENE_FILE ...]`.

Each file in scripts/scenes has a generator `scenes(lab)`, which drives the `JupyterLab` of tests/views/jupyterlab.py
and yields `(name, locator)` for each picture. It starts on an empty notebook, in the light theme.
"""

import argparse
import io
import runpy
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
SCENES = {path.stem: path for path in sorted((ROOT / "scripts" / "scenes").glob("*.py"))}
IMAGES = ROOT / "docs" / "images"
SCALE = 1.5


def save(png: bytes, name: str) -> None:
    """With a palette, which makes the file a third of the size."""
    path = IMAGES / f"{name}.png"
    picture = Image.open(io.BytesIO(png)).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1, dither=Image.Dither.NONE).save(path, optimize=True)
    print(f"{path.relative_to(ROOT)}  {path.stat().st_size // 1000} kB")


def main() -> None:
    sys.path.insert(0, str(ROOT))
    from tests.views.jupyterlab import JupyterLab, missing_requirement

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", metavar="SCENE_FILE", help=f"any of {', '.join(SCENES)} (default: all)")
    files = parser.parse_args().files or list(SCENES)
    if unknown := set(files) - set(SCENES):
        parser.error(f"there is no scene file {min(unknown)!r}; choose from {', '.join(SCENES)}")
    if reason := missing_requirement():
        parser.error(reason)
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as home, JupyterLab(home, scale=SCALE) as lab:
        for file in files:
            lab.clear()
            lab.set_theme("light")
            for name, locator in runpy.run_path(str(SCENES[file]))["scenes"](lab):
                lab.page.mouse.move(0, 0)
                lab.page.evaluate("document.activeElement.blur()")
                save(lab.screenshot(locator), name)


if __name__ == "__main__":
    main()
