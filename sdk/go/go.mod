module shoal

go 1.27

// The version that the generated bindings are written for.
require go.bytecodealliance.org/pkg v0.2.3
