import { badRequest } from '../../base/core/errors.js'
import { elementCount } from '../../base/core/numbers.js'
import type {
  Tensor,
  TensorInput,
  TensorInputs,
  TensorMetadata,
  Tensors,
} from '../../base/core/tensor.js'
import { makeTensor, toElements } from './elements.js'

/** 1 GiB of float32, in one tensor that a request brings or that joining makes. */
export const mostElements = 2 ** 28

/** An empty tensor costs its sender nothing, however long its other axes, but a model may fill them. */
const mostEmptyPlaces = 2 ** 20

/**
 * Checks a handler's tensors against the model's inputs and converts them. Wrong values and shapes
 * come from the request; wrong names and types are the handler's fault.
 */
export function checkInputs(inputs: TensorInputs, signature: readonly TensorMetadata[]): Tensors {
  const names = typeof inputs === 'object' && inputs !== null ? Object.keys(inputs) : []
  if (names.length !== signature.length || !signature.every(({ name }) => names.includes(name))) {
    const wanted = signature.map(({ name }) => name).join(', ')
    throw new Error(
      `The handler gave the inputs [${names.join(', ')}]; the model takes [${wanted}].`,
    )
  }
  const tensors: Record<string, Tensor> = {}
  for (const metadata of signature) {
    tensors[metadata.name] = checkInput(inputs[metadata.name], metadata)
  }
  return tensors
}

function checkInput(input: TensorInput | undefined, { name, type, shape }: TensorMetadata): Tensor {
  if (input?.type !== type || !Array.isArray(input.dims)) {
    throw new Error(`The handler must give "${name}" as { type: '${type}', data, dims }.`)
  }
  const { data, dims } = input
  if (!fitsShape(dims, shape)) {
    const wanted = shape.map((axis) => (axis === '' ? '?' : axis)).join(', ')
    const hint =
      dims.length === shape.length - 1 ? ' Its first axis is missing: add a [ ] around it.' : ''
    throw badRequest(`Input "${name}" has shape [${dims.join(', ')}]; expected [${wanted}].${hint}`)
  }
  checkPlaces(name, dims)
  const length = Array.isArray(data) || ArrayBuffer.isView(data) ? data.length : 'no list of'
  if (length !== elementCount(dims)) {
    throw badRequest(
      `Input "${name}" has ${length} values; expected ${elementCount(dims)}, for shape [${dims.join(', ')}].`,
    )
  }
  return makeTensor(type, toElements(name, input), dims.slice())
}

export function checkPlaces(name: string, dims: readonly number[]): void {
  const places = dims.reduce((product, size) => product * (size || 1), 1)
  if (places <= mostEmptyPlaces) return
  const shape = `Input "${name}" has shape [${dims.join(', ')}]`
  if (dims.includes(0)) {
    throw badRequest(
      `${shape}. It is empty, and its other axes multiply to more than ${mostEmptyPlaces}, which is the limit. Shorten them.`,
    )
  }
  if (places > mostElements) {
    throw badRequest(
      `${shape}, which is over the limit of ${mostElements} elements. Split it into several requests.`,
    )
  }
}

function fitsShape(dims: readonly number[], shape: TensorMetadata['shape']): boolean {
  // The runtime reports an unknown rank as [], just like a scalar.
  if (shape.length > 0 && dims.length !== shape.length) return false
  return dims.every(
    (size, axis) =>
      Number.isInteger(size) &&
      size >= 0 &&
      (typeof shape[axis] !== 'number' || shape[axis] === size),
  )
}
