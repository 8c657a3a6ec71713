// Tokens a second, one request at a time and with several clients.
import { median, printHeader, printRow, summary } from '../../report.js'
import { whileAwake } from '../server.js'
import { promptOf, type Running, secondsOf } from './running.js'
import { clients } from './servers.js'

const replyTokens = 64
const prompts = Array.from({ length: 2 * clients }, (_, at) => promptOf(8 + ((at * 5) % 8) * 6, at))

/** Resolves with the rate, and writes each prompt's reply into `texts`. */
async function rateOf(server: Running, width: number, texts: string[]): Promise<number> {
  const left = [...prompts.slice(0, width === 1 ? clients : undefined).entries()]
  let tokens = 0
  async function client(): Promise<void> {
    for (let next = left.shift(); next !== undefined; next = left.shift()) {
      const { choices, usage } = await server.complete(next[1], replyTokens)
      if (usage.completion_tokens !== replyTokens) throw new Error(`${server.name} stopped early.`)
      texts[next[0]] = choices[0]?.text ?? ''
      tokens += usage.completion_tokens
    }
  }
  const seconds = await secondsOf(() => Promise.all(Array.from({ length: width }, client)))
  return tokens / seconds
}

/** The first of `servers` is ortserve. */
export async function measureRates(servers: readonly Running[], rounds: number): Promise<void> {
  const rows = servers.map((server) => ({
    server,
    alone: [] as number[],
    together: [] as number[],
    texts: [] as string[],
  }))
  for (let round = 0; round < rounds; round++) {
    for (const { server, alone, together, texts } of rows) {
      await whileAwake(server, async () => {
        alone.push(await rateOf(server, 1, []))
        together.push(await rateOf(server, clients, texts))
      })
    }
  }
  const [ours] = rows
  if (ours === undefined) return
  printHeader(
    'Server',
    'Tokens a second, 1 client',
    `${clients} clients`,
    "Replies equal to ortserve's",
  )
  for (const { server, alone, together, texts } of rows) {
    const equal = texts.filter((text, at) => text === ours.texts[at]).length
    printRow(
      [server.name, summary(alone, 0), summary(together, 0), `${equal} of ${texts.length}`],
      true,
    )
  }
  const torchServes = rows.filter(({ server }) => server.name.startsWith('TorchServe'))
  const targets = [
    ['one at a time', median(ours.alone), 3],
    ['TorchServe at its best', Math.max(...torchServes.map((it) => median(it.together))), 1.5],
  ] as const
  printHeader(`With ${clients} clients, against`, 'Times', 'Target')
  for (const [name, rate, target] of targets.filter(([, rate]) => rate > 0)) {
    const times = median(ours.together) / rate
    printRow([name, times.toFixed(2), `${target} or more`], times >= target)
  }
}
