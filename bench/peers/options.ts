import { join, resolve } from 'node:path'
import { parseArgs } from 'node:util'
import { sources } from './install.js'
import { oneWorker, type Tuning } from './server-adapter.js'
import { type Workload, workloads } from './workloads.js'

export interface Options {
  readonly workloads: readonly Workload[]
  readonly servers: readonly string[]
  readonly rounds: number
  readonly seconds: number
  readonly tuning: Partial<Tuning>
  readonly isReportOnly: boolean
  readonly files: Readonly<Record<'results' | 'tables' | 'chart', string>>
}

export function readOptions(): Options {
  const { values: flags } = parseArgs({
    options: {
      only: { type: 'string' },
      servers: { type: 'string' },
      rounds: { type: 'string', default: '3' },
      seconds: { type: 'string', default: '4' },
      tune: { type: 'string' },
      out: { type: 'string' },
      report: { type: 'boolean', default: false },
    },
  })
  const servers = new Set(workloads.flatMap(({ adapters }) => adapters.map(({ name }) => name)))
  const workloadNames = workloads.map(({ name }) => name)
  const chosen = choose('--only', flags.only, workloadNames)
  const out = flags.out && resolve(process.env.INIT_CWD ?? '.', flags.out)
  return {
    workloads: workloads.filter(({ name }) => chosen.includes(name)),
    servers: choose('--servers', flags.servers, [...servers]),
    rounds: wholeNumber('--rounds', flags.rounds),
    seconds: wholeNumber('--seconds', flags.seconds),
    tuning: Object.fromEntries(flags.tune?.split(',').map(tuningPair) ?? []),
    isReportOnly: flags.report,
    files: {
      results: join(out ?? sources, 'results.json'),
      tables: join(out ?? sources, 'results.md'),
      chart: join(out ?? join(sources, '../../docs'), 'performance.svg'),
    },
  }
}

function choose(flag: string, list: string | undefined, names: string[]): string[] {
  const chosen = list?.split(',') ?? names
  if (chosen.every((name) => names.includes(name))) return chosen
  throw new Error(`${flag} takes a comma list of ${names.join(', ')}.`)
}

function wholeNumber(flag: string, text: string): number {
  if (/^[1-9]\d*$/.test(text)) return Number(text)
  throw new Error(`${flag} takes a whole number above 0.`)
}

function tuningPair(pair: string): [string, number | string] {
  const engine = /^engine=(\w+)$/.exec(pair)?.[1]
  if (engine) return ['engine', engine]
  const keys = [...Object.keys(oneWorker), 'frontEnds']
  const [, key = '', value] = /^(\w+)=(\d+(?:\.\d+)?)$/.exec(pair) ?? []
  if (keys.includes(key)) return [key, Number(value)]
  throw new Error(
    `--tune takes a comma list of KEY=NUMBER, with the keys ${keys.join(', ')}, and engine=NAME.`,
  )
}
