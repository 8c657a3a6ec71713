// This checkout beside another, to see what a change has cost.
import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { noise, sampleRow, tiny } from './models.js'
import { type BenchOptions, median, printHeader, printRow, summary } from './report.js'
import { type RunningServer, startOrtserve, stopServers } from './servers.js'
import { applyLoad } from './wrk.js'

const minRatio = 0.95
const warmUpSeconds = 3
/** For a server to finish the requests that wrk left behind. */
const settleMs = 1000

const words =
  'the server answers each request with a vector, unless its tokenizer refuses it.'.split(' ')
/** From 4 to 130 words, most of them short. */
const texts = Array.from(noise(101, 5), (value) =>
  Array.from(
    { length: Math.round(4 + 126 * value ** 4) },
    (_, at) => words[at % words.length],
  ).join(' '),
)

export async function measureAgainst(checkout: string, options: BenchOptions): Promise<void> {
  const { folder, rounds, seconds } = options
  const tinyFile = join(folder, 'tiny.onnx')
  await writeFile(tinyFile, tiny.encode())
  const cases = [
    { name: 'tiny', source: tinyFile, inputs: [{ x: sampleRow(tiny).nested }] },
    { name: 'all-MiniLM-L6-v2', source: 'hf://Xenova/all-MiniLM-L6-v2', inputs: texts },
  ]
  printHeader('Model', 'Baseline, a second', 'This checkout, a second', 'Ratio', 'Target')
  for (const { name, source, inputs } of cases) {
    const bodies = inputs.map((it) => JSON.stringify({ inputs: it }))
    const rateOf = async ({ url }: RunningServer, length: number): Promise<number> => {
      await delay(settleMs)
      return (await applyLoad(`${url}/predictions/${name}`, bodies, length, folder)).rate
    }
    const [theirs, ours]: [number[], number[]] = [[], []]
    for (let round = 0; round < rounds; round++) {
      // A process keeps the luck of its start, and the second of two may gain, so both vary.
      const sides = [[theirs, checkout] as const, [ours, undefined] as const]
      for (const [rates, from] of round % 2 === 0 ? sides : sides.reverse()) {
        const server = await startOrtserve([source], folder, { checkout: from })
        await rateOf(server, warmUpSeconds)
        rates.push(await rateOf(server, seconds))
        await stopServers()
      }
    }
    const ratios = ours.map((rate, round) => rate / (theirs[round] ?? Number.NaN))
    const figures = [summary(theirs, 0), summary(ours, 0), summary(ratios, 2)]
    printRow([name, ...figures, `${minRatio}`], median(ratios) >= minRatio)
  }
}
