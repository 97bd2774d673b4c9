#!/usr/bin/env bash
# Follows new users of HEAD on a bare Debian 12. One root has a fresh clone. A second one installs
# in each way of docs/install.md, with no more packages than that says. `./dev bare-root` runs this.
set -euo pipefail

host_cache=''
case ${1:-} in
  --ccache) host_cache=$(ccache --get-config cache_dir) && shift ;;
  -h | --help)
    echo "usage: ./dev bare-root [--ccache] [ARG...]"
    echo "--ccache shares this machine's compiled objects. Other arguments go to ./dev test."
    exit
    ;;
esac

source_folder=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
work=$(mktemp --directory --tmpdir aotc-bare-root.XXXXXX)

say() { printf '== bare root: %s\n' "$*" >&2; }
trap 'say "failed; the roots are left in $work"' EXIT

# The locale, and how this machine reaches Debian and PyPI. Nothing else of it is passed on.
mapfile -t environment < <(
  env | grep -iE '^((https?|no)_proxy|LANG|AOTC_JOBS)='
  python3 -m pip config list 2>/dev/null |
    sed -nE "s/^[^.]*\.(index-url|extra-index-url|trusted-host)='(.*)'$/PIP_\U\1\E=\2/p" |
    sed -E ':a; s/^([^=]*)-/\1_/; ta; s/\\n/ /g'
  printf '%s\n' HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin
  echo PIP_CERT=/etc/ssl/certs/ca-certificates.crt
)

bootstrap() {
  local mirror
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Codename: bookworm')
  debootstrap --variant=minbase bookworm "$1" ${mirror:+"${mirror%%$'\n'*}"} >"$work/log" ||
    { cat "$work/log" && return 1; }
  apt-config dump | sed -nE '/^Acquire::(Check-|https?::)/p' >"$1/etc/apt/apt.conf.d/99host"
  if [[ -d /usr/local/share/ca-certificates ]]; then
    cp -rL /usr/local/share/ca-certificates "$1/usr/local/share/"
  fi
  git -c safe.directory='*' clone -q --no-local "$source_folder" "$1/root/aotc"
}

apt_install() {
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

# Takes a root, and a function to call there, with its arguments. The mounts end with the call.
inside() {
  say "${2//_/ }"
  unshare --mount bash -ec '
    mount --rbind /dev "$1/dev"
    mount --rbind /proc "$1/proc"
    if [[ -n $2 ]]; then mount --mkdir --bind "$2" "$1/root/.cache/ccache"; fi
    exec chroot "$1" env -i "${@:3}"' \
    inside "$work/$1" "$host_cache" "${environment[@]}" \
    bash -euo pipefail -c "$(declare -f); cd /root; \"\$@\"" inside "${@:2}" </dev/null
}

run_the_demo_and_build_the_wheel() {
  aotc/dev demo
  aotc/dev wheel
  aotc/.venv/bin/aotc export aotc/samples/mlp.pt2 -o aotc/dist/tested.so
}

run_the_tests() { aotc/dev test "$@"; }

# Takes a virtual environment. Leaves what Python computed in predicted.txt.
compile_and_run() {
  PATH='' AOTC_CACHE_MIB=0 "$1/bin/aotc" export aotc/samples/mlp.pt2 -o mlp.so
  cmp mlp.so dist/tested.so
  PATH='' "$1/bin/python" -c '
import aotc, numpy
features = numpy.arange(32, dtype="float32").reshape(2, 16) / 16 - 1
outputs = aotc.CompiledArtifact.load("mlp.so")(features)
print("probabilities:", *(f"{value:g}" for value in outputs["probabilities"].flat))' >predicted.txt
}

# Takes an option that tells CMake where aotc is.
run_the_cmake_sample() {
  cmake --fresh -S aotc/samples/cmake -B sample "$1" >/dev/null
  cmake --build sample --clean-first >/dev/null
  env -i sample/predict mlp.so | diff - predicted.txt
}

use_the_wheel_with_only_python() {
  apt_install ca-certificates python3-venv
  if dpkg-query --show | grep -E '^(binutils|clang|g\+\+|gcc\s|libllvm|lld)'; then exit 1; fi
  python3 -m venv from-wheel
  from-wheel/bin/pip install -q "$(echo dist/aotc-*.whl)[cuda]"
  compile_and_run from-wheel
  ls from-wheel/lib/python*/site-packages/nvidia/cu13/nvvm/libdevice/libdevice.*.bc
  PATH='' from-wheel/bin/aotc export aotc/samples/mlp.pt2 --device cuda -o for_cuda.so
}

build_the_loader_alone_with_gcc() {
  apt_install g++ libprotobuf-c-dev libxxhash-dev libzstd-dev nlohmann-json3-dev pkg-config \
    protobuf-c-compiler
  apt_install ccache cmake make
  python3 -m venv tools
  tools/bin/pip install -q meson ninja
  PATH=$PWD/tools/bin:$PATH
  meson setup build-loader aotc -Dloader_only=true --prefix /opt/aotc >/dev/null
  meson compile -C build-loader -j "${AOTC_JOBS:-0}"
  meson install -C build-loader --quiet
  run_the_cmake_sample -DCMAKE_PREFIX_PATH=/opt/aotc
}

install_from_the_git_url() {
  mapfile -t packages < <(grep -v '^#' aotc/requirements/debian.txt)
  apt_install git "${packages[@]}"
  python3 -m venv from-git
  from-git/bin/pip install -q git+file:///root/aotc
  compile_and_run from-git
  run_the_cmake_sample -Daotc_DIR="$(from-git/bin/aotc config --cmake-dir)"
}

say "debootstrap"
bootstrap "$work/developer"
cp -a "$work/developer" "$work/user"
inside developer run_the_demo_and_build_the_wheel
cp -r "$work/developer/root/aotc/dist" "$work/user/root/"
inside user use_the_wheel_with_only_python
inside user build_the_loader_alone_with_gcc
inside user install_from_the_git_url
inside developer run_the_tests "$@"
trap - EXIT
rm -rf --one-file-system "$work"
say passed
