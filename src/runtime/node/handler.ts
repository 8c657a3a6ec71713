import { AsyncLocalStorage } from 'node:async_hooks'
import { pathToFileURL } from 'node:url'
import { format, inspect } from 'node:util'
import { isRecord } from '../../base/core/collections.js'
import { messageOf } from '../../base/core/errors.js'
import type {
  Declaration,
  Handler,
  HandlerContext,
  HandlerMetrics,
  NodeFunction,
  Session,
} from '../../base/core/handler.js'
import type { Logger, LogLevel, LogMethod } from '../../base/core/logger.js'
import type { MetricSample } from '../../base/core/metrics.js'
import type { WorkerSpec } from '../wire/messages.js'
import { LazyTensorResult } from '../wire/tensor-result.js'
import type { ServerLink } from './link.js'
import { HandlerSessions } from './sessions.js'

/** Imports a handler and checks that it has one of the two forms. */
export async function importHandler(
  { handlerFile, isBuiltInHandler }: WorkerSpec,
  hasModel: boolean,
): Promise<Handler> {
  const url = pathToFileURL(handlerFile).href
  // Several models may use a built-in one in the same thread, so it exports a function that makes it.
  let exported: unknown = isBuiltInHandler ? (await import(url)).default() : await import(url)
  // CommonJS that was compiled from a module has its default export one level further in.
  while (isRecord(exported) && exported.default !== undefined) exported = exported.default
  const handler: Handler = isRecord(exported) ? exported : {}
  if (typeof handler.handle === 'function') return handler
  if (typeof handler.preprocess !== 'function' || typeof handler.postprocess !== 'function') {
    throw new Error(
      'The handler must export an object with preprocess() and postprocess(), or with handle(), ' +
        'as in: export default { handle(requests) { ... } }',
    )
  }
  if (hasModel) return handler
  throw new Error(
    'There is no ONNX file to run. Name one as the serializedFile, or use a handler that has handle().',
  )
}

/** A named export, or a method of the default export, which is where CommonJS puts it. */
export async function importFunction(file: string, name: string): Promise<NodeFunction> {
  let holder: unknown = await import(pathToFileURL(file).href)
  for (; isRecord(holder); holder = holder.default) {
    const found = Object.hasOwn(holder, name) ? holder[name] : undefined
    if (typeof found === 'function') return found.bind(holder)
  }
  throw new Error(
    `The handler file exports no function ${name}. Export one, or list ${name} under models.`,
  )
}

export function checkDeclaration({ padding = {}, outputs }: Declaration, session: Session): void {
  const names = [...session.inputNames, ...session.outputNames]
  for (const [name, { axis }] of Object.entries(padding)) {
    if (!names.includes(name)) {
      throw new Error(`declare() pads "${name}", but the model has only ${names.join(', ')}.`)
    }
    if (!Number.isInteger(axis) || axis < 1) {
      throw new Error(`declare() pads "${name}" along axis ${axis}; it must be 1 or more.`)
    }
  }
  if (outputs?.length === 0 || outputs?.some((name) => !session.outputNames.includes(name))) {
    throw new Error(`declare() must choose its outputs from ${session.outputNames.join(', ')}.`)
  }
}

/** The ids of the requests that the running handler code works for. */
export const currentRequestId = new AsyncLocalStorage<string>()

export function createContext(
  spec: WorkerSpec,
  sessions: HandlerSessions | undefined,
  link: ServerLink,
  keepAlive: HandlerContext['keepAlive'] = () => true,
): HandlerContext {
  const { modelName, modelVersion, modelDir, modelFile, config } = spec
  const [logger, metrics] = [createLogger(link), createMetrics(link)]
  const tensorResult: HandlerContext['tensorResult'] = (outputs) => new LazyTensorResult(outputs)
  const model = { modelName, modelVersion, modelDir, modelFile, config }
  const { main: session, open: openSession } =
    sessions ?? new HandlerSessions(spec, link, undefined)
  return { ...model, session, openSession, keepAlive, logger, metrics, tensorResult }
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
