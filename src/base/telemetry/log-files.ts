import type { Clock } from '../core/clock.js'
import { isRecord } from '../core/collections.js'
import type { LogFolders } from '../core/logger.js'
import type { AccessLog } from '../core/metrics.js'
import { RotatingFile } from './rotating-file.js'
import { accessLine, asField, localSecond, type MetricLine } from './torchserve-lines.js'

/** Takes one measurement. Those with `requestIds` are a model's, and the others the server's. */
export type MetricLog = (line: MetricLine, value: number, requestIds?: string) => void

/** TorchServe's log files, in its line formats. As there, `ts_log.log` repeats the other four. */
export class LogFiles {
  readonly metricLog: MetricLog | undefined
  readonly #all: RotatingFile[] = []
  readonly #server: RotatingFile
  readonly #access: RotatingFile
  readonly #models: RotatingFile
  #stamped = { epochMs: Number.NaN, second: '', text: '' }

  constructor(
    folders: LogFolders,
    private readonly clock: Clock,
    warn: (message: string) => void,
  ) {
    const open = (folder: string, name: string): RotatingFile => {
      const file = new RotatingFile({ folder, name, clock, warn })
      this.#all.push(file)
      return file
    }
    this.#server = open(folders.logs, 'ts_log')
    this.#access = open(folders.logs, 'access_log')
    this.#models = open(folders.logs, 'model_log')
    if (folders.metrics === undefined) return
    const ofServer = open(folders.metrics, 'ts_metrics')
    const ofModels = open(folders.metrics, 'model_metrics')
    this.metricLog = (line, value, requestIds) => {
      const now = clock.epoch()
      const text = line(value, now, requestIds)
      if (requestIds === undefined) this.#writePlain(ofServer, 'TS_METRICS', now, text)
      else this.#writePlain(ofModels, 'MODEL_METRICS', now, text)
    }
  }

  readonly accessLog: AccessLog = (peer, call, status, ms) => {
    const text = accessLine(peer, call, status, ms)
    this.#writePlain(this.#access, 'ACCESS_LOG', this.clock.epoch(), text)
  }

  /** Takes one of the JSON records that go to standard output. */
  copyRecord(json: string): void {
    // Most are of requests that went well, which the access log has.
    if (!/"(msg|error)":/.test(json)) return
    const record: unknown = JSON.parse(json)
    if (!isRecord(record)) return
    const { level, time, msg = '', model, version, worker, pid, stack, ...rest } = record
    const isModels = model !== undefined && rest.status === undefined
    const stream = level === 'warn' || level === 'error' ? 'stderr' : 'stdout'
    const id = typeof worker === 'number' ? worker : 0
    const source = isModels
      ? `${asField('thread', `W-${id}-${model}_${version}-${stream}`)} MODEL_LOG`
      : 'main ortserve'
    const start = `${this.#stamp(Number(time))} [${String(level).toUpperCase().padEnd(5)}] ${source} - `
    const text = [messageWith(String(msg), rest), ...(typeof stack === 'string' ? [stack] : [])]
    for (const line of text.join('\n').split(/\r?\n/)) {
      const whole = start + asField('message', line)
      this.#server.write(whole)
      if (isModels) this.#models.write(whole)
    }
  }

  async close(): Promise<void> {
    await Promise.all(this.#all.map((file) => file.close()))
  }

  #writePlain(file: RotatingFile, logger: string, epochMs: number, text: string): void {
    const stamp = this.#stamp(epochMs)
    file.write(`${stamp} - ${text}`)
    this.#server.write(`${stamp} [INFO ] main ${logger} - ${text}`)
  }

  /** Formatting a date costs more than the rest of a line. */
  #stamp(epochMs: number): string {
    const last = this.#stamped
    if (epochMs === last.epochMs) return last.text
    const isSameSecond = Math.floor(epochMs / 1000) === Math.floor(last.epochMs / 1000)
    const second = isSameSecond ? last.second : localSecond(epochMs)
    const text = `${second},${String(epochMs % 1000).padStart(3, '0')}`
    this.#stamped = { epochMs, second, text }
    return text
  }
}

/** A worker's printed line stays as it was printed, so fields are appended only if they say more. */
function messageWith(message: string, fields: Readonly<Record<string, unknown>>): string {
  const hasMore = Object.entries(fields).some(
    ([name, value]) =>
      name !== 'requestId' && !(typeof value === 'string' && message.includes(value)),
  )
  return hasMore ? `${message} ${JSON.stringify(fields)}`.trimStart() : message
}
