// onnxruntime-node alone, on tensors that are ready: one worker's ceiling, and what a change of shape costs.
// It is a process of its own, so that the GPU memory that it takes is not counted as a server's.
import { InferenceSession, Tensor } from 'onnxruntime-node'
import { median } from '../report.js'

export interface BareRuns {
  readonly oneRowMs: number
  readonly fullBatchMs: number
  /** A size that it has run before, but not last. */
  readonly changedSizeMs: number
  readonly newSizeMs: number
}

const [modelFile = '', provider = 'cpu', fullBatch = '32'] = process.argv.slice(2)
const rows = Number(fullBatch)
const tokens = 64
const session = await InferenceSession.create(modelFile, { executionProviders: [provider] })

function inputOf(name: string, count: number): Tensor {
  if (name === 'image') {
    const pixels = new Float32Array(count * 3 * 224 * 224).map(() => Math.random() * 4 - 2)
    return new Tensor('float32', pixels, [count, 3, 224, 224])
  }
  const value = (): bigint =>
    BigInt(name === 'input_ids' ? Math.floor(Math.random() * 1000) : name === 'attention_mask')
  return new Tensor('int64', BigInt64Array.from({ length: count * tokens }, value), [count, tokens])
}

/** The median time of a run, over runs of these sizes in turn. */
async function time(sizes: readonly number[], repeats: number): Promise<number> {
  const batches = sizes.map((size) =>
    Object.fromEntries(session.inputNames.map((name) => [name, inputOf(name, size)])),
  )
  const times: number[] = []
  for (let repeat = 0; repeat < repeats; repeat++) {
    for (const feeds of batches) {
      const start = performance.now()
      await session.run(feeds)
      times.push(performance.now() - start)
    }
  }
  return median(times)
}

const nearlyFull = [1, 2, 3].map((fewer) => rows - fewer)
const figures: BareRuns = {
  oneRowMs: await time([1], 51),
  fullBatchMs: await time([rows], 15),
  newSizeMs: await time(nearlyFull, 1),
  changedSizeMs: await time(nearlyFull, 5),
}
await session.release()
console.log(JSON.stringify(figures))
