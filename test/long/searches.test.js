// The seeded searches of `npm test`, five times as long.
process.env.FUZZ_SCALE ??= '5'

await import('../artifacts/onnx/random-graphs.test.js')
await import('../artifacts/archive/unpack.test.js')
await import('../artifacts/archive/write.test.js')
await import('../runtime/generation/sampler.test.js')
await import('../artifacts/spec/properties.test.js')
await import('../serving/workflows/run.test.js')
