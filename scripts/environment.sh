# Functions that the shell scripts share. Source this from the top of the checkout.

# Install the Debian packages that are missing, through sudo unless this is root.
need_packages() {
  local package missing=() as_root=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. Going on, in the hope that you have: $*" >&2
    return
  fi
  for package in "$@"; do
    dpkg-query -W -f='${Status}' "$package" 2>/dev/null | grep -q ' installed' || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if [ "$(id -u)" != 0 ]; then
    as_root=(sudo)
    if ! command -v sudo >/dev/null; then
      echo "Ask an administrator to run: apt-get install ${missing[*]}" >&2
      return 1
    fi
  fi
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends "${missing[@]}"
}

# Make a virtual environment in $1 and give pip the other arguments, with the locked versions.
# It is made anew only when pyproject.toml or the lock has changed.
need_environment() {
  local directory=$1 python=${PYTHON:-python3} lock=tests/locks/python.txt
  shift
  command -v "$python" >/dev/null || need_packages python3
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "wheelfix needs Python 3.11 or later. Name one in PYTHON." >&2
    return 1
  fi
  "$python" -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
  if ! cat pyproject.toml "$lock" | cmp -s - "$directory/installed-from.toml"; then
    "$python" -m venv --clear "$directory"
    "$directory/bin/python" -m pip install -qq --constraint "$lock" pip
    "$directory/bin/python" -m pip install -qq --constraint "$lock" --build-constraint "$lock" "$@"
    cat pyproject.toml "$lock" >"$directory/installed-from.toml"
  fi
}
