import { AsyncLocalStorage } from 'node:async_hooks'
import { format, inspect } from 'node:util'
import { messageOf } from '../../base/core/errors.js'
import type { HandlerContext, HandlerMetrics, Session } from '../../base/core/handler.js'
import type { Logger, LogLevel, LogMethod } from '../../base/core/logger.js'
import type { MetricSample } from '../../base/core/metrics.js'
import { isRecord } from '../../base/core/records.js'
import type { WorkerSpec } from '../wire/messages.js'
import { LazyTensorResult } from '../wire/tensor-result.js'
import type { ServerLink } from './link.js'

/** The ids of the requests that the running handler code works for. */
export const currentRequestId = new AsyncLocalStorage<string>()

export function createContext(
  spec: WorkerSpec,
  session: Session | undefined,
  link: ServerLink,
): HandlerContext {
  const { modelName, modelVersion, modelDir, config } = spec
  const [logger, metrics] = [createLogger(link), createMetrics(link)]
  const tensorResult: HandlerContext['tensorResult'] = (outputs) => new LazyTensorResult(outputs)
  return { modelName, modelVersion, modelDir, config, session, logger, metrics, tensorResult }
}

/** Keeps a handler's `console.log` from breaking the server's one-record-per-line output. */
export function routeConsoleTo(logger: Logger): void {
  const to =
    (level: LogLevel) =>
    (...values: unknown[]): void =>
      logger[level](format(...values))
  const [debug, info, warn, error] = [to('debug'), to('info'), to('warn'), to('error')]
  Object.assign(console, { debug, info, log: info, warn, error })
}

/** The server's own fields in a record. A handler's field of such a name gets an underscore. */
const reservedFields =
  /^(level|time|msg|requestId|model|version|worker|workflow|method|url|status)$/

function createLogger(link: ServerLink): Logger {
  const method =
    (level: LogLevel): LogMethod =>
    (...values: unknown[]): void => {
      const requestId = currentRequestId.getStore()
      const send = (fields: object, message: string): void =>
        link.send({ kind: 'log', level, fields: { ...fields, requestId }, message })
      const [first, ...rest] = values
      if (first instanceof Error) {
        send({ stack: String(first.stack) }, rest.length > 0 ? format(...rest) : messageOf(first))
      } else if (isRecord(first)) {
        const entries = Object.entries(first).map(([name, value]) => [
          reservedFields.test(name) ? `_${name}` : name,
          value,
        ])
        try {
          send(Object.fromEntries(entries), format(...rest))
        } catch {
          send({ fields: inspect(first) }, format(...rest))
        }
      } else {
        send({}, format(...values))
      }
    }
  return {
    debug: method('debug'),
    info: method('info'),
    warn: method('warn'),
    error: method('error'),
  }
}

function createMetrics(link: ServerLink): HandlerMetrics {
  const recorder =
    (type: MetricSample['type']): HandlerMetrics['counter'] =>
    (name, value = 1, labels = {}) =>
      link.send({ kind: 'metric', sample: { type, name, value, labels } })
  return {
    counter: recorder('counter'),
    gauge: recorder('gauge'),
    histogram: recorder('histogram'),
  }
}
