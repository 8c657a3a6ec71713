// The seeded searches of `npm test`, five times as long.
process.env.FUZZ_SCALE ??= '5'

await import('../onnx/random-graphs.test.js')
await import('../archive/unpack.test.js')
await import('../archive/write.test.js')
await import('../generation/sampler.test.js')
await import('../spec/properties.test.js')
