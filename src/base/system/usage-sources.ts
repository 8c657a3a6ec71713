import { existsSync } from 'node:fs'
import type { HostReading, HostSource } from '../core/metrics.js'
import { readGpuUsage } from './gpu-usage.js'
import { hostUsageReader } from './host-usage.js'
import { runProgram } from './programs.js'

export interface UsageSettings {
  /** `system_metrics_cmd`: the arguments of `python`. */
  readonly command: string | undefined
  readonly python: string
  readonly usesGpus: boolean
  readonly env: NodeJS.ProcessEnv
}

/** Where the host's metrics come from: the operator's collector, or else the built-in readers. */
export function usageSources({ command, python, usesGpus, env }: UsageSettings): HostSource[] {
  const [script = '', ...args] = command?.split(/\s+/) ?? []
  // TorchServe runs the command in the folder that holds its package.
  const isInPackage = /^ts(\/\w+)+\.py$/.test(script) && !existsSync(script)
  // People name TorchServe's own collector to pass it "--gpu 0".
  if (command === undefined || (isInPackage && script === 'ts/metrics/metric_collector.py')) {
    const host: HostSource = { subject: "the host's metrics", read: hostUsageReader() }
    if (!usesGpus || /^--gpu[ =]0$/.test(args.join(' '))) return [host]
    return [host, { subject: "the GPUs' metrics", read: (signal) => readGpuUsage(env, signal) }]
  }
  const start = isInPackage ? ['-m', script.slice(0, -'.py'.length).replaceAll('/', '.')] : [script]
  const read: HostSource['read'] = async (signal, warn) =>
    parseReadings(
      await runProgram(python, [...start, ...args], {
        env,
        signal,
        input: '\n',
        timeoutMs: 60_000,
      }),
      warn,
    )
  return [{ subject: 'the metrics of system_metrics_cmd', isCustom: true, read }]
}

const linePattern = /^\s*(\w+)\.[^:|]*:([^|]+)\|#([^|]*)(?:\|#type:\w+)?\|#hostname:([^,]+)/

/** The metrics end at the first empty line. TorchServe's collectors go on with workers' memory. */
function parseReadings(output: string, warn: (message: string) => void): HostReading[] {
  const lines = output.split(/\r?\n/)
  return lines.slice(0, lines.includes('') ? lines.indexOf('') : undefined).flatMap((line) => {
    const [, name, number, pairs = '', hostname] = linePattern.exec(line) ?? []
    const value = Number(number)
    if (name === undefined || !Number.isFinite(value)) {
      const form = 'NAME.UNIT:VALUE|#Level:Host|#hostname:HOST,SECONDS'
      warn(`system_metrics_cmd printed a line that is not ${form}: ${line.slice(0, 200)}`)
      return []
    }
    const dimensions = pairs
      .split(',')
      .filter((pair) => pair.includes(':'))
      .map((pair) => pair.slice(pair.indexOf(':') + 1))
    return [{ name, value, dimensions, hostname }]
  })
}
