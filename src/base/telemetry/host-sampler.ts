import type { Cancel, Clock } from '../core/clock.js'
import { messageOf } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import { warningOnce } from '../core/logger.js'
import type { HostReading, HostSource } from '../core/metrics.js'

interface HostSamplerOptions {
  readonly sources: readonly HostSource[]
  readonly intervalMs: number
  readonly clock: Clock
  readonly logger: Logger
  /** Returns whether the metric is listed. */
  record(reading: HostReading): boolean
}

/** Reads each source now, and again an interval after each reading. One that hangs holds up no other. */
export function sampleHost(options: HostSamplerOptions): Cancel {
  const { sources, intervalMs, clock, logger, record } = options
  const stopping = new AbortController()
  const timers = new Map<HostSource, Cancel>()
  const warn = warningOnce(logger)
  const warnOnce: typeof warn = (message, topic) => {
    if (!stopping.signal.aborted) warn(message, topic)
  }

  function take(reading: HostReading, { isCustom }: HostSource): void {
    const dropped = `Dropped the system metric ${reading.name} from /metrics`
    try {
      if (record(reading) || !isCustom) return
      warnOnce(`${dropped}: it is not listed. List it under ts_metrics in metrics_config.`)
    } catch (error) {
      warnOnce(`${dropped}: ${messageOf(error)}.`)
    }
  }

  async function sample(source: HostSource): Promise<void> {
    const startedAt = clock.now()
    const { subject } = source
    const readings = await source
      .read(stopping.signal, (message) => warnOnce(message, `${subject} in part`))
      .catch((error: unknown) => {
        warnOnce(`Cannot read ${subject}: ${messageOf(error)}`, subject)
        return []
      })
    if (stopping.signal.aborted) return
    for (const reading of readings) take(reading, source)
    const waitMs = Math.max(0, startedAt + intervalMs - clock.now())
    timers.set(
      source,
      clock.after(waitMs, () => void sample(source)),
    )
  }

  for (const source of sources) void sample(source)
  return () => {
    stopping.abort()
    for (const cancel of timers.values()) cancel()
  }
}
