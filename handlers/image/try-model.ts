import type { Session } from '../../src/core/handler.js'
import type { TensorInputs, Tensors } from '../../src/core/tensor.js'
import { messageOf } from '../../src/formats/bad-request.js'
import type { ModelKind } from './model-input.js'

/** Shows what the outputs look like. Exporters leave most of their axes unstated, or misstate them. */
export async function tryModel(
  session: Session,
  sample: TensorInputs,
  { advice }: ModelKind,
): Promise<Tensors> {
  try {
    return await session.run(sample)
  } catch (error) {
    const shape = Object.values(sample)[0]?.dims.join(', ')
    throw new Error(
      `The model fails on a sample image of shape [${shape}]: ${messageOf(error).trim().replace(/\.$/, '')}. If it takes one size only, give that as the handler setting "resize". ${advice}`,
    )
  }
}
