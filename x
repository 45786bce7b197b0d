#!/usr/bin/env bash
# Installs what a recipe needs and is missing, then hands over to the Justfile.
set -euo pipefail
cd "$(dirname "$0")"
export SHOAL_CACHE="${XDG_CACHE_HOME:-$HOME/.cache}/shoal"
mkdir -p "$SHOAL_CACHE/bin"
PATH="$PATH:$HOME/.cargo/bin:$SHOAL_CACHE/bin:/usr/sbin"
wasm=wasm32-unknown-unknown
conda_rust="$SHOAL_CACHE/rust-wasm"

have() { command -v "$1" >/dev/null; }
say() { echo "x: $*" >&2; }
fail() { say "$@"; exit 1; }
conda() { have micromamba && micromamba create --quiet --yes --override-channels -c conda-forge -p "$@" >&2; }

install_conda_rust() {
  [ -d "$conda_rust/lib/rustlib/$wasm" ] && return
  say "installing Rust and its $wasm target from conda-forge into $conda_rust"
  conda "$conda_rust" rust=1.100 "rust-std-$wasm=1.100"
}

# PROGRAM, its Debian package, and its Homebrew formula if it has one.
need() {
  have "$1" && return
  say "installing $1"
  if have apt-get; then scripts/debian install "$2" "$1" || true; elif [ $# = 3 ] && have brew; then brew install "$3" || true; fi
  have "$1" || fail "cannot install $1; install the package $2${3:+ (Homebrew: $3)} and run this again"
}

has_python() { python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null; }
has_go() { [ "$(go env GOVERSION 2>/dev/null | sed -E 's/^[^.]*\.([0-9]+).*/\1/')" -ge 27 ] 2>/dev/null; }
has_node() { have npm && node -e 'process.exit(parseInt(process.versions.node) < 26 ? 1 : 0)' 2>/dev/null; }

# NAME, which has_NAME checks and Homebrew knows, and its conda-forge package.
need_language() {
  "has_$1" && return
  PATH="$SHOAL_CACHE/$1/bin:$PATH"
  "has_$1" && return
  say "installing $1"
  conda "$SHOAL_CACHE/$1" "$2" || { have brew && brew install "$1"; } || true
  hash -r
  "has_$1"
}

minor=$(rustc --version 2>/dev/null | cut -d. -f2 || true)
if [ "${minor:-0}" -lt 100 ]; then
  install_conda_rust || fail "Rust 1.100 or later is needed; install it with rustup, or install micromamba"
  PATH="$conda_rust/bin:$PATH"
fi
if ! have cc && [ "$(id -u)" = 0 ]; then need cc build-essential gcc; fi
have cc || fail "a C compiler is needed; install the package build-essential (macOS: xcode-select --install)"

if [ ! -d "$(rustc --print target-libdir --target $wasm)" ] && [ ! -d "$conda_rust/lib/rustlib/$wasm" ]; then
  say "installing Rust's $wasm target"
  { have rustup && rustup target add $wasm 2>/dev/null; } || install_conda_rust ||
    fail "cannot install the target; run 'rustup target add $wasm', or install micromamba"
fi

if ! have just; then
  say "installing just into $SHOAL_CACHE"
  { conda "$SHOAL_CACHE/just" just && ln -sf "$SHOAL_CACHE/just/bin/just" "$SHOAL_CACHE/bin"; } ||
    cargo install --locked --root "$SHOAL_CACHE" just || fail "cannot install the package just"
fi

case " $* " in *" test "* | *" e2e "* | *" demo "*)
  arch=$(uname -m | sed s/arm64/aarch64/)
  need "qemu-system-$arch" "qemu-system-$([ "$arch" = aarch64 ] && echo arm || echo x86)" qemu
  need qemu-img qemu-utils qemu
  need curl curl curl ;;
esac
case " $* " in *" test "* | *" e2e "*)
  need ssh openssh-client openssh
  need ssh-keygen openssh-client openssh
  need xz xz-utils xz
  need zstd zstd zstd
  have google-chrome || have chromium-browser || [ -d "/Applications/Google Chrome.app" ] ||
    need chromium chromium chromium ;;
esac
case "$(uname -sm) $* " in "Linux aarch64 "*) ;; Linux*" package arm64 "*)
  need aarch64-linux-gnu-gcc crossbuild-essential-arm64
  need qemu-aarch64 qemu-user ;;
esac
# Where these cannot be had, the tests that need them say that they are skipped.
case "$(uname) $(id -u) $* " in "Linux 0 "*test\ * | "Linux 0 "*e2e\ * | "Linux 0 "*chaos\ * | "Linux 0 "*bench\ *)
  (need nft nftables nftables && need ip iproute2 iproute2) || true ;;
esac
case "$(uname -sm) $* " in "Linux x86_64"*\ test\ * | "Linux x86_64"*\ e2e\ * | "Linux x86_64"*\ machine\ *)
  if grep -qsx ID=debian /etc/os-release; then
    (need mmdebstrap mmdebstrap mmdebstrap && need debugfs e2fsprogs e2fsprogs && need qemu-img qemu-utils qemu) || true
  fi ;;
esac
# One of the test machine's disks boots only by UEFI, which is looked for beside QEMU's own files.
case "$(uname -sm) $* " in "Linux x86_64"*\ test\ * | "Linux x86_64"*\ e2e\ *)
  if grep -qsx ID=debian /etc/os-release && [ ! -d /usr/share/OVMF ] && [ ! -d "$SHOAL_CACHE/debian/usr/share/OVMF" ]; then
    say "installing ovmf"
    if [ "$(id -u)" = 0 ]; then
      scripts/debian install ovmf
    elif [ -e "$SHOAL_CACHE/bin/qemu-system-x86_64" ]; then
      scripts/debian unpack "$SHOAL_CACHE/debian" ovmf
    else
      fail "cannot install UEFI beside the system's QEMU; install the package ovmf and run this again"
    fi
  fi ;;
esac
case "$(uname) $* " in Linux*\ test\ * | Linux*\ e2e\ *)
  (need systemd-analyze systemd systemd) || true
  # Unpacked, since installing its package would start a server.
  if ! have promtool && have apt-get; then
    say "unpacking promtool into $SHOAL_CACHE"
    scripts/debian unpack "$SHOAL_CACHE/prometheus" "$(scripts/debian first promtool prometheus)" &&
      ln -sf "$SHOAL_CACHE/prometheus/usr/bin/promtool" "$SHOAL_CACHE/bin"
  fi ;;
esac
case " $* " in *" test "* | *" lint "* | *" check "*)
  need shellcheck shellcheck shellcheck
  { cargo clippy --version && cargo fmt --version; } >/dev/null 2>&1 ||
    { say "installing clippy and rustfmt" && rustup component add clippy rustfmt; } ;;
esac
case " $* " in *" test "* | *" lint "* | *" check "* | *" e2e "* | *" fmt "*)
  need_language python python=3.15 ||
    fail "Python 3.15 or later is needed, with venv; install it, or install micromamba"
  need_language go 'go-nocgo>=1.27' || fail "Go 1.27 or later is needed; install it, or install micromamba"
  need_language node 'nodejs>=26' || fail "Node.js 26 or later is needed, with npm; install it, or install micromamba" ;;
esac
case " $* " in *" test "* | *" lint "* | *" check "*)
  if ! have actionlint; then
    say "installing actionlint into $SHOAL_CACHE"
    { conda "$SHOAL_CACHE/actionlint" actionlint=1.7.12 && ln -sf "$SHOAL_CACHE/actionlint/bin/actionlint" "$SHOAL_CACHE/bin"; } ||
      GOBIN="$SHOAL_CACHE/bin" go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12 || fail "cannot install actionlint"
  fi
  if ! have cargo-deny; then
    say "installing cargo-deny into $SHOAL_CACHE"
    { conda "$SHOAL_CACHE/cargo-deny" cargo-deny=0.19.0 && ln -sf "$SHOAL_CACHE/cargo-deny/bin/cargo-deny" "$SHOAL_CACHE/bin"; } ||
      cargo install --locked --root "$SHOAL_CACHE" cargo-deny@0.19.0 || fail "cannot install cargo-deny"
  fi ;;
esac

# Checkouts share the cached build, and cargo would take another's newer output for this one's.
if [ "$(cat "$SHOAL_CACHE/checkout" 2>/dev/null)" != "$PWD" ]; then
  find host plugins sdk tests wit -name target -prune -o -type f -exec touch {} +
  echo "$PWD" >"$SHOAL_CACHE/checkout"
fi
exec just "$@"
