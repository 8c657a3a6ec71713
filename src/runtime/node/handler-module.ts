import { pathToFileURL } from 'node:url'
import type { Declaration, Handler, NodeFunction, Session } from '../../base/core/handler.js'
import { isRecord } from '../../base/core/records.js'

/** Imports a handler and checks that it has one of the two forms. */
export async function importHandler(file: string, hasModel: boolean): Promise<Handler> {
  let exported: unknown = await import(pathToFileURL(file).href)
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
