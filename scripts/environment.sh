# Sourced by the other scripts.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# The release that tracemill is tested with. `pip install .` accepts later ones.
TORCH="torch==2.13.0"

# set_up FOLDER INSTALLER: makes a virtual environment, and calls INSTALLER if anything changed.
set_up() {
  local folder=$1 installer=$2 stamp python
  stamp=$({ pwd; cat pyproject.toml scripts/environment.sh; declare -f "$installer"; } | cksum)
  export PATH="$PWD/$folder/bin:$PATH"
  [ "$(cat "$folder/.installed" 2>/dev/null)" = "$stamp" ] && return
  echo "Installing into $folder. This happens once." >&2
  python=$(find_python)
  "$python" -m venv --clear "$folder"
  hash -r
  "$installer"
  echo "$stamp" >"$folder/.installed"
}

find_python() {
  local name path
  for name in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
    path=$("$name" -c 'import sys; assert sys.version_info >= (3, 11); print(sys._base_executable)' \
      2>/dev/null) && echo "$path" && return
  done
  echo "tracemill needs Python 3.11 or later. Install it, or set PYTHON to its path." >&2
  return 1
}

pip_install() {
  python -m pip install --quiet --disable-pip-version-check "$@"
}
