# Run these through ./x, which installs what they need.

cache := env_var("SHOAL_CACHE")
sim := "cargo run --release --locked --quiet --package shoal-sim --"

export CARGO_BUILD_BUILD_DIR := cache / "build"
export SHOAL_PLUGIN_BUILD_DIR := cache / "build/plugins"
export SHOAL_GUEST := cache / "guest"
# End-to-end tests wait for about half of their time, so one for each core leaves cores idle.
export RUST_TEST_THREADS := env_var_or_default("RUST_TEST_THREADS", `echo $(($(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN) + 2))`)
export SHOAL_COMMIT := `git rev-parse --short=12 HEAD 2>/dev/null || true`

# List the recipes
default:
    @just --list --unsorted

# Build target/release/shoal
build:
    cargo build --release --locked --bin shoal

# Make a tarball and a .deb, with their checksums, in target/package; with `arm64`, for 64-bit Arm Linux
package arch="":
    @scripts/build-packages {{ quote(arch) }}

# Run the main job on three local agents with real guests
demo: build guest
    @scripts/demo "$PWD/target/release/shoal"

# Run the linters, and the tests that need no agent process and no guest
check: lint-native
    cargo test --locked -p shoal-model -p shoal-placement -p shoal-membership -p shoal-lifecycle -p shoal-node -p shoal-convert -p shoal-orchard
    cargo test --locked --profile fast --package shoal-cluster
    cargo test --locked --profile fast --package shoal-sim --test stories

# Link-time optimisation would add minutes for the plugins' own tests, which are not WebAssembly.
[doc("Run the linters and every test")]
test: lint guest machine
    cd sdk/python && python3 -B -m unittest
    cd sdk/go && go test ./...
    cd plugins && CARGO_PROFILE_RELEASE_LTO=false cargo test --release --locked --workspace
    cargo test --release --locked --package shoal-sim
    {{ sim }} soak 200
    {{ sim }} crowd 20 >/dev/null
    scripts/in-scratch cargo test --release --locked
    scripts/bench short

# Run the end-to-end tests whose names contain FILTER
e2e filter="": guest machine
    scripts/in-scratch cargo test --release --locked --test e2e -- {{ quote(filter) }}

# Feed each of shoal's own parsers damaged input, for so many seconds
fuzz seconds="600":
    SHOAL_FUZZ_SECONDS={{ quote(seconds) }} scripts/in-scratch cargo test --release --locked --test fuzz --test e2e -- fuzzed_ --test-threads 2
    cd plugins && SHOAL_FUZZ_SECONDS={{ quote(seconds) }} CARGO_PROFILE_RELEASE_LTO=false cargo test --release --locked --workspace --lib -- fuzzed_

# Make this version's fixtures in tests/frozen, which later versions must go on opening
freeze:
    scripts/in-scratch cargo test --release --locked --test e2e -- --ignored freeze_this_release

# Simulate COUNT seeds, from FIRST on
soak count="5000" first="0":
    {{ sim }} soak {{ quote(count) }} {{ quote(first) }}

# Simulate a cluster of so many members, and print what it costs each
crowd members="500":
    @{{ sim }} crowd {{ quote(members) }} >/dev/null

# Print the trace of one simulated seed; with a UID, each change to that object's records too
replay seed uid="":
    @{{ sim }} replay {{ quote(seed) }} {{ if uid == "" { "" } else { quote(uid) } }}

# Put five real agents in network namespaces through faults, for so many seconds
chaos seconds="600":
    SHOAL_CHAOS_SECONDS={{ quote(seconds) }} scripts/in-scratch cargo test --release --locked --test e2e -- chaos:: --nocapture

# Check formatting, and run clippy (for macOS too), cargo-deny, shellcheck, actionlint, ruff, mypy, go vet, biome and tsc
lint: lint-native
    scripts/lint-macos

[private]
lint-native:
    cargo fmt --all --check
    cd plugins && cargo fmt --all --check
    cargo deny --locked --workspace check licenses sources
    cargo deny --locked --workspace --manifest-path plugins/Cargo.toml check --config deny.toml licenses sources
    shellcheck x .ci/run scripts/* packaging/* tests/guest/* tests/machine/build tests/machine/root tests/machine/disks tests/stand-ins/qemu-aarch64 tests/stand-ins/sshd/install tests/openstack-lab/openstack-lab
    actionlint .github/workflows/*.yml
    cd tests/stand-ins/flintlock && go vet ./...
    scripts/lint-python
    scripts/lint-page
    scripts/lint-go cargo run --release --locked --quiet --example go_policy --
    cd plugins && cargo clippy --release --locked --workspace --all-targets -- -D warnings
    cargo clippy --release --locked --all-targets -- -D warnings
    cargo clippy --release --locked --package shoal-sim --all-targets -- -D warnings

# Measure shoal beside Nomad and kube-scheduler; or alone, with `scale`
bench what="peers": build
    @scripts/bench {{ quote(what) }} --plot target/performance.svg

# Format the code
fmt:
    cargo fmt --all
    cd plugins && cargo fmt --all
    scripts/python-tool ruff format --config sdk/python/ruff.toml
    gofmt -w sdk tests
    scripts/lint-page --write

# Build the small Linux guest that the demo and the tests boot
guest:
    @tests/guest/build

# Build the Debian test machine, and the disks that look like stock cloud images
machine:
    @tests/machine/build
