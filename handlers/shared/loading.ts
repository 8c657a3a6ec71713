// What each built-in handler does at load: read its settings, and find its model's inputs and outputs.
import { Float16Array } from '@petamoriken/float16'
import type { Declaration, Handler, HandlerContext, Session } from '../../src/base/core/handler.js'
import type { Tensor, TensorMetadata } from '../../src/base/core/tensor.js'
import { type Fields, readFields, type Schema } from '../../src/base/formats/fields.js'

/** Checks the `handler:` map. A wrong value or an unknown key fails the load. */
export function readSettings<Kinds extends Schema>(
  { config }: HandlerContext,
  schema: Kinds,
): Fields<Kinds> {
  return readFields('The handler section of model-config.yaml', config.handler, schema)
}

export interface Loaded
  extends Required<Pick<Handler, 'preprocess' | 'postprocess'>>,
    Pick<Handler, 'combineResults'> {
  readonly declaration: Declaration
}

/** Gives what a built-in handler exports: a function that makes one for each model that uses it. */
export function handlerFrom(load: (context: HandlerContext) => Loaded | Promise<Loaded>) {
  return () => {
    let loaded: Loaded
    return {
      async initialize(context) {
        loaded = await load(context)
      },
      declare: () => loaded.declaration,
      preprocess: (request, context) => loaded.preprocess(request, context),
      postprocess: (outputs, request, context, index) =>
        loaded.postprocess(outputs, request, context, index),
      combineResults: (results, request, context) =>
        loaded.combineResults ? loaded.combineResults(results, request, context) : results,
    } satisfies Handler
  }
}

export function requireSession({ session }: HandlerContext): Session {
  if (session) return session
  throw new Error('This handler needs an ONNX model. Name one as the serialized file.')
}

export function describeTensor({ name, type, shape }: TensorMetadata): string {
  return `${name} (${type} [${shape.map((axis) => axis || '?').join(', ')}])`
}

/** The length of an axis, unless it is variable. */
export function fixedLength(axis: number | string | undefined): number | undefined {
  return typeof axis === 'number' && axis > 0 ? axis : undefined
}

/** Each request is one row, so a model that always takes several cannot serve it. */
export function requireSingleRows(input: TensorMetadata): void {
  if ((fixedLength(input.shape[0]) ?? 1) === 1) return
  throw new Error(
    `The input ${describeTensor(input)} has a fixed batch size. Export the model with a variable first axis, or one of length 1.`,
  )
}

/** The name of the output that the user `named`, else the first of `preferred`, else the first that holds floats. */
export function chooseOutput(
  { outputMetadata }: Session,
  named: string | undefined,
  preferred: readonly string[],
): string {
  const byName = (wanted: string) => outputMetadata.find(({ name }) => name === wanted)
  const output =
    named === undefined
      ? (preferred.map(byName).find(Boolean) ?? outputMetadata.find(holdsFloats))
      : byName(named)
  if (output && holdsFloats(output)) return output.name
  const wanted = named === undefined ? '' : ` named ${named}`
  throw new Error(
    `The model has no floating-point output${wanted}. Its outputs are ${outputMetadata.map(describeTensor).join(', ')}.`,
  )
}

function holdsFloats({ type }: TensorMetadata): boolean {
  return type.startsWith('float')
}

/** The values of an output that `chooseOutput` gave. */
export function floatValues(tensor: Tensor | undefined): Float32Array | Float64Array {
  if (tensor?.type === 'float32' || tensor?.type === 'float64') return tensor.data
  if (tensor?.type !== 'float16') throw new Error('The model gave no floating-point output.')
  const { buffer, byteOffset, length } = tensor.data
  return Float32Array.from(new Float16Array(buffer, byteOffset, length))
}
