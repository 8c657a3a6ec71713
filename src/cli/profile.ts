// `ortserve profile`: measures a server's throughput and latency under closed-loop load.
import { readFile } from 'node:fs/promises'
import { type Command, InvalidArgumentError, Option } from 'commander'
import { systemClock } from '../base/core/clock.js'
import { messageOf, ServeError } from '../base/core/errors.js'
import {
  type Curve,
  curveOf,
  type Level,
  levelOf,
  measure,
  type Send,
} from '../base/telemetry/load-test.js'
import type { Endpoint, Payload, Response } from './client/endpoint.js'
import type { RequestError } from './client/request-error.js'
import { type HeaderFlags, headerOption, parseSplit, type Split, wholeNumber } from './flags.js'
import { notify, StatusLine } from './status-line.js'

const help = `
Each client sends its next request as soon as it has a response. It exits with 1 if no request
succeeds.

Example:
  ortserve profile http://127.0.0.1:8080/predictions/digits --input 3.png --concurrency 1,3,5`

export function addProfileCommand(program: Command): void {
  program
    .command('profile')
    .description("measure any server's throughput and latency at each concurrency")
    .argument('<url>', 'where to POST, such as http://127.0.0.1:8080/predictions/MODEL')
    .requiredOption('--input <file>', 'the request body')
    .addOption(
      new Option('--concurrency <list>', 'clients at each level')
        .argParser((text) => text.split(',').map((it) => wholeNumber(1, 10_000)(it.trim())))
        .default([1, 2, 4, 8, 16], '1,2,4,8,16'),
    )
    .option('--requests <n>', 'at each level', wholeNumber(1, 10_000_000), 100)
    .option('--latency-budget <ms>', 'also give the max throughput within this p90', parseBudget)
    .option('--warm-up <n>', 'unmeasured requests to send first', wholeNumber(0, 1_000_000), 0)
    .option('--split <type>', '"line": send the lines of the file in turn', parseSplit, 'none')
    .option('--content-type <type>', "of the requests (default: by the file's extension)")
    .addOption(headerOption())
    .option('--json', 'print JSON in place of the table and the chart')
    .addHelpText('after', help)
    .action(profile)
}

function parseBudget(text: string): number {
  const ms = Number(text.replace(/\s*ms$/, ''))
  if (ms > 0 && Number.isFinite(ms)) return ms
  throw new InvalidArgumentError('It takes a number of milliseconds, more than 0.')
}

interface Flags extends HeaderFlags {
  readonly input: string
  readonly split: Split
  readonly concurrency: readonly number[]
  readonly requests: number
  readonly warmUp: number
  readonly latencyBudget?: number
  readonly json?: true
}

async function profile(address: string, flags: Flags): Promise<void> {
  const { requests, warmUp } = flags
  const { Endpoint } = await import('./client/endpoint.js')
  const endpoint = new Endpoint(address, flags)
  const maxClients = Math.max(...flags.concurrency)
  if (maxClients > requests)
    notify(
      `warning: ${requests} requests cannot keep ${maxClients} clients busy. Raise --requests.`,
    )
  const payloads = await readPayloads(flags, endpoint).catch((error: unknown) => {
    throw new ServeError('USAGE', `Cannot read ${flags.input}: ${messageOf(error)}`)
  })
  const send = sendInTurn(endpoint, payloads)
  const line = new StatusLine(process.stderr)
  const levels: Level[] = []
  let firstFailure: string | undefined
  try {
    if (warmUp > 0) await measure(send, { concurrency: 1, requests: warmUp }, systemClock)
    for (const concurrency of flags.concurrency) {
      const measured = await measure(send, { concurrency, requests }, systemClock, (done) =>
        line.update(`Concurrency ${concurrency}: ${done} of ${requests} requests`),
      )
      firstFailure ??= measured.firstFailure
      levels.push(levelOf(concurrency, measured))
    }
  } finally {
    line.clear()
    await endpoint.close()
  }
  const curve = curveOf(levels, flags.latencyBudget)
  process.stdout.write(`${flags.json ? JSON.stringify(curve) : formatCurve(curve)}\n`)
  if (levels.every((level) => level.failed === level.requests))
    throw new ServeError('CALL_FAILED', `Every request failed. The first: ${firstFailure}`)
  if (firstFailure !== undefined)
    notify(`warning: Some requests failed. The first: ${firstFailure}`)
}

async function readPayloads(
  { input, split, requests }: Flags,
  { headers }: Endpoint,
): Promise<Payload[]> {
  const { typeOfFile, typeOfLines } = await import('../base/formats/file-types.js')
  const { payloadOf } = await import('./client/endpoint.js')
  const { readRecords, typeOfRecords } = await import('./client/records.js')
  if (split === 'none')
    return [payloadOf(await readFile(input), headers['content-type'] ?? typeOfFile(input))]
  const type = headers['content-type'] ?? typeOfLines(input, false)
  const payloads: Payload[] = []
  for await (const records of readRecords(input, type)) {
    for (const { bytes } of records)
      payloads.push(payloadOf(Buffer.from(bytes, 'latin1'), typeOfRecords(type)))
    if (payloads.length >= requests) break
  }
  if (payloads.length === 0) throw new Error('It has no lines.')
  return payloads
}

/** A request is timed to the last byte of its response. */
function sendInTurn(endpoint: Endpoint, payloads: readonly Payload[]): Send {
  const drain = async ({ body }: Response): Promise<undefined> => {
    for await (const _ of body);
  }
  return (index) =>
    endpoint
      .post(payloads[index % payloads.length] as Payload, drain)
      .catch(({ kind, summary, advice }: RequestError) => {
        if (endpoint.hasResponded || kind === 'broken') return [summary, advice].join(' ').trim()
        throw new ServeError('CALL_FAILED', `Cannot reach ${endpoint.name}: ${summary}`, advice)
      })
}

const barWidth = 24
const columns: Readonly<Record<string, (level: Level) => number | string>> = {
  Concurrency: (it) => it.concurrency,
  Requests: (it) => it.requests,
  Failed: (it) => it.failed,
  'Per second': (it) => figure(it.throughput),
  'Mean ms': (it) => figure(it.latencyMs.mean),
  'p50 ms': (it) => figure(it.latencyMs.p50),
  'p90 ms': (it) => figure(it.latencyMs.p90),
  'p99 ms': (it) => figure(it.latencyMs.p99),
}

/** A table, and a chart in plain characters, which any terminal and log can show. */
function formatCurve({ levels, withinBudget }: Curve): string {
  const padded = Object.entries(columns).map(([title, read]) => {
    const cells = [title, ...levels.map((level) => String(read(level)))]
    return cells.map((cell) => cell.padStart(Math.max(...cells.map(({ length }) => length))))
  })
  const [labels = []] = padded
  const rates = ['Per second', ...bars(levels.map((it) => it.throughput))]
  const times = ['p90 ms', ...bars(levels.map((it) => it.latencyMs.p90))]
  const lines = [
    ...labels.map((_, row) => padded.map((cells) => cells[row]).join('  ')),
    '',
    ...labels.map(
      (label, row) =>
        `${row === 0 ? ' '.repeat(label.length) : label}  ${rates[row]?.padEnd(barWidth + 9)}${times[row]}`,
    ),
  ]
  if (withinBudget === undefined) return lines.join('\n')
  const { budgetMs, concurrency, throughput } = withinBudget
  const best =
    concurrency === null
      ? `No level had a p90 within ${budgetMs} ms and no failure.`
      : `With a p90 within ${budgetMs} ms: ${figure(throughput)} a second, at concurrency ${concurrency}.`
  return [...lines, '', best].join('\n')
}

function bars(values: readonly (number | null)[]): string[] {
  const max = Math.max(...values.map((value) => value ?? 0)) || 1
  return values.map((value) =>
    `${'#'.repeat(Math.ceil(((value ?? 0) / max) * barWidth))} ${figure(value)}`.trim(),
  )
}

function figure(value: number | null): string {
  return value === null ? '-' : value.toFixed(value < 10 ? 2 : value < 1000 ? 1 : 0)
}
