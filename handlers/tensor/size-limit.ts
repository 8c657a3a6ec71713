import { badRequest } from '../../src/base/core/errors.js'

/** An empty axis counts as 1, since the lists around it are still made. */
export function checkSize(
  name: string,
  dims: readonly number[],
  maxElements: number,
  source = '',
): void {
  if (dims.reduce((count, size) => count * (size || 1), 1) <= maxElements) return
  throw badRequest(
    `Input "${name}" has shape [${dims.join(', ')}]${source}, and the limit is ${maxElements} elements. Split it, or raise the handler setting "maxElements".`,
  )
}
