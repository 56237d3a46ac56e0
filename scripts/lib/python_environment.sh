# shellcheck shell=bash
# The Python in which the package is built, tested and benchmarked. Sourced after common.sh.
# It is outside the checkout, since the frameworks take gigabytes.
# shellcheck disable=SC2154 # common.sh names the environment and its Python

# Prints those of the modules that a Python lacks.
lacking() {
  "$1" -c 'import importlib.util as u, sys; print(*(m for m in sys.argv[1:] if not u.find_spec(m)))' \
    "${@:2}"
}

# PyTorch is the installed one, else conda-forge's, which has no CUDA libraries, else pip's.
make_environment() {
  heading "Making $environment"
  rm -rf "$environment"
  if [[ -z $(lacking python3 torch) ]]; then
    python3 -m venv "$environment"
    # By its path, since the installed PyTorch may itself be in a virtual environment.
    python3 -c 'import pathlib, torch; print(pathlib.Path(torch.__file__).parents[1])' \
      >"$("$python" -c 'import site; print(site.getsitepackages()[0])')/installed-torch.pth"
  elif ! have micromamba || ! micromamba create -y -q -p "$environment" -c conda-forge \
    python=3.12 pytorch-cpu numpy ml_dtypes pip; then
    python3 -m venv --clear "$environment"
  fi
}

# Takes the modules that are needed. Each has the name of its package.
install_modules() {
  local missing
  "$python" -c 'import pip' 2>/dev/null || make_environment
  read -ra missing <<<"$(lacking "$python" "$@")"
  ((${#missing[@]} > 0)) || return 0
  heading "Installing ${missing[*]}"
  "$python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
    "${missing[@]}"
}
