# shellcheck shell=bash
# The Python in which the package is built, tested and benchmarked. Sourced after common.sh.
# It is outside the checkout, since the frameworks take gigabytes.
# shellcheck disable=SC2154 # common.sh names the environment, its Python and its requirements

# PyTorch is conda-forge's, which has no CUDA libraries, or else pip's.
make_environment() {
  heading "Making $environment"
  rm -rf "$environment"
  if ! have micromamba || ! micromamba create -y -q -p "$environment" -c conda-forge python=3.12 pip \
    "pytorch-cpu=$(sed -n 's/^torch==//p' "$requirements")"; then
    python3 -m venv --clear "$environment"
  fi
}

install_requirements() {
  local installed=$environment/installed-requirements.txt
  "$python" -c 'import pip' 2>/dev/null || make_environment
  if cmp --quiet "$requirements" "$installed"; then return; fi
  heading "Installing the packages of $requirements"
  "$python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
    --requirement "$requirements"
  cp "$requirements" "$installed"
}
