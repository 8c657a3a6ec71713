import { inOnePiece } from '../core/chunks.js'
import type { Cancel } from '../core/clock.js'
import { errorFrom } from '../core/errors.js'
import type { Ending } from '../core/inference.js'
import type { Servable } from '../core/servable.js'
import { jsonObjectIn } from '../formats/payload.js'

/** A Python handler is asked through the queue, as in TorchServe. Any other has declared it at load. */
export async function customizedMetadata(
  servable: Servable,
  id: string,
  onLeave: (giveUp: Cancel) => void,
): Promise<object> {
  const { isPython, handlerSettings = {} } = servable.status()
  if (!isPython) return handlerSettings
  const request = {
    id,
    headers: {},
    body: new Uint8Array(),
    inputs: {},
    intent: 'describe',
  } as const
  const ending = await new Promise<Ending>((end) =>
    onLeave(servable.infer(request, inOnePiece(end))),
  )
  if (ending.kind === 'done') return jsonObjectIn(ending.payload) ?? {}
  const { failure } = ending
  if (failure.code !== 'UNAVAILABLE') throw errorFrom(failure)
  const message = `Model "${servable.name}" has no worker to serve describe request. Please use scale workers API to add workers.`
  throw errorFrom({ ...failure, message })
}
