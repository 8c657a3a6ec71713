import { isDeepStrictEqual } from 'node:util'
import { messageOf } from '../core/errors.js'
import type { Declaration } from '../core/handler.js'
import type { Tensor, TensorMetadata, Tensors } from '../core/tensor.js'
import type { JoinFinding } from '../wire/messages.js'
import { join, split } from './collate.js'
import { fromHalfBits } from './elements.js'
import type { OnnxSession } from './session.js'
import type { WarmUp } from './warm-up.js'

/** What the signature alone rules out. */
export function findObstacle(signature: readonly TensorMetadata[]): JoinFinding | undefined {
  if (signature.length === 0) return { kind: 'impossible', reason: 'the model has no inputs' }
  for (const { name, shape } of signature) {
    if (typeof shape[0] === 'number') {
      return {
        kind: 'impossible',
        reason: `the first axis of input "${name}" is fixed at ${shape[0]}`,
      }
    }
    if (shape.length === 0) {
      return { kind: 'unsafe', reason: `input "${name}" is a scalar, or has no declared shape` }
    }
    if (shape[0] !== '' && shape.includes(shape[0] ?? '', 1)) {
      return { kind: 'impossible', reason: `the first axis of input "${name}" is tied to another` }
    }
  }
  return undefined
}

/** Runs the warm-up's samples together, and compares with what each gave alone. */
export async function tryJoining(
  session: OnnxSession,
  { padding = {}, outputs: outputNames }: Declaration,
  { runs, shortfall }: Pick<WarmUp, 'runs' | 'shortfall'>,
  onCpu: boolean,
): Promise<JoinFinding> {
  const shapeKey = runs[0]?.item.shapeKey
  const alike = runs.filter(({ item }) => shapeKey !== undefined && item.shapeKey === shapeKey)
  if (alike.length < 2) {
    const reason = `joining could not be checked: ${shortfall ?? 'there are no two samples of one shape'}`
    return { kind: 'untested', reason }
  }
  const items = alike.map(({ item }) => item)
  let together: Tensors[] | undefined
  try {
    together = split(await session.runChecked(join(items, padding), outputNames), items, padding)
  } catch (error) {
    return { kind: 'impossible', reason: `a joined run fails (${messageOf(error).trim()})` }
  }
  if (together === undefined) {
    return { kind: 'impossible', reason: 'its outputs do not have one row for each input row' }
  }
  for (const [position, { outputs }] of alike.entries()) {
    for (const [name, alone] of Object.entries(outputs)) {
      if (agrees(alone, together[position]?.[name], onCpu)) continue
      return { kind: 'unsafe', reason: `output "${name}" changes when requests are joined` }
    }
  }
  if (!hasUnlikeRows(together)) {
    const reason = 'joining could not be checked: every sample gave the same answer'
    return { kind: 'untested', reason }
  }
  return { kind: 'safe', reason: 'a joined run gave the same answers as single runs' }
}

/** Floats may differ by rounding, because a kernel sums in another order for another batch size. */
function agrees(alone: Tensor, joined: Tensor | undefined, onCpu: boolean): boolean {
  if (joined === undefined || !isDeepStrictEqual(alone.dims, joined.dims)) return false
  if (!alone.type.startsWith('float')) return isDeepStrictEqual(alone.data, joined.data)
  const [expected, actual] = [toFloats(alone), toFloats(joined)]
  const scale = expected.reduce(
    (most, n) => (Number.isFinite(n) ? Math.max(most, Math.abs(n)) : most),
    0,
  )
  const [ofValue, ofLargest] = onCpu && alone.type !== 'float16' ? [1e-3, 2e-5] : [1e-2, 5e-3]
  return expected.every(
    (value, i) =>
      Object.is(value, actual[i]) ||
      Math.abs(value - (actual[i] ?? 0)) <= Math.abs(value) * ofValue + scale * ofLargest,
  )
}

function toFloats({ type, data }: Tensor): Float64Array {
  if (type === 'float16') return Float64Array.from(data, fromHalfBits)
  return type === 'float32' || type === 'float64' ? new Float64Array(data) : new Float64Array()
}

/** If all rows come out alike, the comparison would not have noticed rows being swapped or mixed. */
function hasUnlikeRows([first = {}, ...others]: readonly Tensors[]): boolean {
  const differs = ({ data, dims }: Tensor, other: Tensor | undefined): boolean => {
    for (let i = 0; i < data.length / (dims[0] ?? 1); i++) {
      if (data[i] !== other?.data[i] && !Object.is(data[i], other?.data[i])) return true
    }
    return false
  }
  return others.some((other) =>
    Object.entries(first).some(([name, tensor]) => differs(tensor, other[name])),
  )
}
