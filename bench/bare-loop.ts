// The baseline for a compute-bound model: onnxruntime-node in a loop, on tensors that are ready.
import { once } from 'node:events'
import { availableParallelism } from 'node:os'
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads'

export interface LoopShape {
  /** Threads that each have their own session. */
  readonly sessions: number
  readonly threads: number
  readonly batchSize: number
}

/** One row of each of the model's inputs, without the batch axis. A batch repeats it. */
export type LoopRow = Readonly<
  Record<string, { type: 'float32' | 'int64'; values: readonly number[]; dims: readonly number[] }>
>

interface LoopJob extends LoopShape {
  readonly modelFile: string
  readonly row: LoopRow
  readonly seconds: number
}

export interface LoopResult {
  readonly rowsPerSecond: number
  readonly firstRow: readonly number[]
}

export async function runBareLoop(job: LoopJob): Promise<LoopResult> {
  process.env.ORT_DISABLE_TELEMETRY = '1'
  const workers = Array.from(
    { length: job.sessions },
    () => new Worker(new URL(import.meta.url), { workerData: job }),
  )
  const ended = Promise.all(workers.map((worker) => once(worker, 'exit')))
  const hearAll = (): Promise<LoopResult[][]> =>
    Promise.all(workers.map((worker) => once(worker, 'message')))
  await hearAll()
  for (const worker of workers) worker.postMessage('go')
  const results = (await hearAll()).flat()
  await ended
  const rowsPerSecond = results.reduce((sum, result) => sum + result.rowsPerSecond, 0)
  return { rowsPerSecond, firstRow: results[0]?.firstRow ?? [] }
}

/** The loop gets whichever division of the cores, and whichever batch size, is fastest. */
export async function fastestShape(
  loop: (shape: LoopShape) => Promise<LoopResult>,
  largestBatch = 64,
): Promise<LoopShape> {
  const cores = availableParallelism()
  const sessionCounts = Array.from({ length: cores }, (_, i) => i + 1).filter(
    (count) => cores % count === 0,
  )
  let best = { shape: { sessions: 1, threads: cores, batchSize: 1 }, rate: 0 }
  for (const sessions of sessionCounts) {
    for (const batchSize of [1, 8, 32, 64].filter((size) => size <= largestBatch)) {
      const shape = { sessions, threads: cores / sessions, batchSize }
      const rate = (await loop(shape)).rowsPerSecond
      if (rate > best.rate) best = { shape, rate }
    }
  }
  return best.shape
}

if (!isMainThread && parentPort !== null) {
  const { modelFile, row, threads, batchSize, seconds }: LoopJob = workerData
  const { InferenceSession, Tensor } = await import('onnxruntime-node')
  const session = await InferenceSession.create(modelFile, { intraOpNumThreads: threads })
  const feeds = Object.fromEntries(
    Object.entries(row).map(([name, { type, values, dims }]) => {
      const all = Array.from({ length: batchSize }, () => values).flat()
      const data = type === 'int64' ? BigInt64Array.from(all, BigInt) : Float32Array.from(all)
      return [name, new Tensor(type, data, [batchSize, ...dims])]
    }),
  )
  const output = Object.values(await session.run(feeds))[0]?.data as Float32Array
  parentPort.postMessage('warm')
  await once(parentPort, 'message')

  const start = performance.now()
  let runs = 0
  for (; performance.now() - start < seconds * 1000; runs++) await session.run(feeds)
  const rowsPerSecond = (runs * batchSize * 1000) / (performance.now() - start)
  await session.release()
  parentPort.postMessage({
    rowsPerSecond,
    firstRow: [...output.subarray(0, output.length / batchSize)],
  })
}
