// Time and memory for each kind of body, at its base size and at ten times that.
import { mkdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { type BodyKind, bodyKinds } from './bodies.js'
import { type BenchOptions, median, printHeader, printRow } from './report.js'
import { startOrtserve } from './servers.js'
import { forgetPeak, peakMegabytes } from './usage.js'

const factor = 10
/** Linear growth gives 10 at most and quadratic 100. The margin is for caches and the collector. */
const growthLimit = 20
/** A peak moves by this much from one run to the next, so a smaller one counts as this. */
const noiseMegabytes = 10

interface Cost {
  readonly bytes: number
  readonly ms: number
  readonly megabytes: number
}

export async function measureBodyGrowth({ rounds, folder }: BenchOptions): Promise<void> {
  printHeader('Body', 'kB', 'ms', 'Peak MB over idle', 'Growth of time, memory', 'Target')
  for (const [position, kind] of bodyKinds.entries()) {
    const model = `body-${position}`
    await writeModel(join(folder, model), kind)
    const base = await costOf(kind, 1, model, rounds, folder)
    const large = await costOf(kind, factor, model, rounds, folder)
    const both = (figure: (cost: Cost) => number, decimals = 0): string =>
      [base, large].map((cost) => figure(cost).toFixed(decimals)).join(', ')
    const growths = [
      large.ms / base.ms,
      Math.max(large.megabytes, noiseMegabytes) / Math.max(base.megabytes, noiseMegabytes),
    ]
    printRow(
      [
        kind.description,
        both(({ bytes }) => bytes / 1000),
        both(({ ms }) => ms, 1),
        both(({ megabytes }) => megabytes),
        growths.map((growth) => `${growth.toFixed(1)}x`).join(', '),
        `under ${growthLimit}x`,
      ],
      growths.every((growth) => growth < growthLimit),
    )
  }
}

async function writeModel(folder: string, { model }: BodyKind): Promise<void> {
  await mkdir(folder)
  for (const [name, content] of Object.entries(model.files)) {
    await writeFile(join(folder, name), content)
  }
}

/** Each size has a server of its own, since a process keeps the memory that it once needed. */
async function costOf(
  kind: BodyKind,
  scale: number,
  model: string,
  rounds: number,
  folder: string,
): Promise<Cost> {
  const settings = [
    'max_request_size=100000000',
    'max_response_size=100000000',
    'default_workers_per_model=1',
  ]
  const server = await startOrtserve(
    [model, '--handler', kind.model.handler, ...settings.flatMap((it) => ['--set', it])],
    folder,
  )
  const body = await kind.make(scale)
  const idle = await forgetPeak(server)
  const send = async (): Promise<number> => {
    const startedAt = performance.now()
    const headers = { 'content-type': kind.contentType }
    const response = await fetch(`${server.url}/predictions/${model}`, {
      method: 'POST',
      headers,
      body,
    })
    const result = await response.text()
    if (!response.ok) throw new Error(`${kind.description}: ${result}`)
    return performance.now() - startedAt
  }
  await send()
  const megabytes = (await peakMegabytes(server)) - idle
  const times: number[] = []
  for (let round = 0; round < rounds; round++) times.push(await send())
  await server.stop()
  return { bytes: body.length, ms: median(times), megabytes }
}
