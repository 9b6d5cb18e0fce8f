#!/bin/sh
# Installs this checkout into .venv from the locks. PYTHON names the interpreter, if the one it finds will not do.
# Its arguments are further locks, such as requirements/gpu.txt.
set -eu
cd "$(dirname "$0")/.."

# Prints "full" for a Python that every dependency has a wheel for, "partial" where only TFDV has none, else nothing.
# TFDV needs pyfarmhash, which is compiled against Python's headers.
fitness() {
    "$1" -c '
import ensurepip, os, platform, sys, sysconfig, venv
version, machine = sys.version_info[:2], (sys.platform, platform.machine())
if (3, 11) <= version <= (3, 13) and platform.python_implementation() == "CPython":
    if machine == ("linux", "x86_64"):
        glibc = tuple(map(int, platform.libc_ver()[1].split(".")[:2]))
        has_tfdv = version == (3, 11) or glibc >= (2, 39)
    else:
        has_tfdv = {("darwin", "arm64"): version > (3, 11), ("linux", "aarch64"): False}[machine]
    if not has_tfdv or os.path.exists(sysconfig.get_path("include") + "/Python.h"):
        print("full" if has_tfdv else "partial")
' 2>/dev/null || true
}

find_python() {
    for wanted in full partial; do
        for candidate in "$@"; do
            if [ "$(fitness "$candidate")" = "$wanted" ]; then
                echo "$candidate"
                return
            fi
        done
    done
}

if [ -z "$(fitness .venv/bin/python)" ]; then
    if [ -n "${PYTHON:-}" ]; then
        python=$(find_python "$PYTHON")
    else
        python=$(find_python python3.11 python3.13 python3.12 python3 python)
    fi
    if [ -z "$python" ]; then
        cat >&2 <<'MESSAGE'
No usable Python was found.
  expected  Python 3.11, 3.12 or 3.13 with its venv module and headers, on Linux (x86-64 or Arm) or Apple silicon
  fix       Debian, Ubuntu: sudo apt install python3 python3-venv python3-dev
            macOS:          brew install python@3.13
            anywhere:       uv python install 3.11
            Then run make again. To name one: make PYTHON=/path/to/python3.11
MESSAGE
        exit 2
    fi
    echo "Making .venv with $("$python" --version). The first install takes a few minutes and about 4 GB." >&2
    "$python" -m venv --clear .venv
fi

pins=.venv/pins.txt
cat requirements/runtime.txt requirements/dev.txt "$@" >"$pins"
if [ "$(fitness .venv/bin/python)" = partial ]; then
    # No environment marker tells glibc's version, so the lock cannot leave these out by itself.
    cat requirements/runtime.txt requirements/dev.txt "$@" | grep -vE '^(tensorflow-data-validation|tfx-bsl)==' >"$pins"
    echo "TFDV has no wheel for this Python here, so reports will chart no distributions." >&2
fi

install() {
    if command -v uv >/dev/null && uv pip install --quiet --python .venv/bin/python --no-deps "$@"; then
        return
    fi
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --no-deps "$@"
}

if ! install --requirement "$pins"; then
    echo "The install failed. If it was while compiling, it needs a C++ compiler and Python's headers." >&2
    exit 2
fi
install --no-build-isolation --editable .

# setuptools maps the two folders into the package with an import hook, which editors and type checkers cannot run.
# So the checkout is also linked under the package's name, in a folder on the environment's path.
mkdir -p .venv/checkout/shapeline
ln -sfn ../../../components .venv/checkout/shapeline/components
ln -sfn ../../../pipelines .venv/checkout/shapeline/pipelines
site=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
echo "$PWD/.venv/checkout" >"$site/shapeline-checkout.pth"

# Where PYTHONDONTWRITEBYTECODE is set, every command would otherwise compile TensorFlow again. Some packages ship
# files that are not valid Python, and that nothing imports.
.venv/bin/python -m compileall -qq -j 0 -x '/tests/' .venv/lib components pipelines >/dev/null 2>&1 || true
