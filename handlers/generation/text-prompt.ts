import { badRequest } from '../../src/formats/bad-request.js'
import type { Model } from './generator.js'
import { fitted, type Room } from './limits.js'

/** A decoder goes on from a text's end, so that is kept. An encoder's task stands at its start. */
export async function encodeText(
  text: string,
  room: Room,
  model: Model,
): Promise<readonly number[]> {
  const side = room.side ?? (model.limits.hasEncoder ? 'right' : 'left')
  const ids = await fitted(room, room.mayCut ?? false, async (limit, mayCut) => {
    const encoded = await model.vocabulary.encode(text, { limit, side, isFramed: true })
    return { ...encoded, wasCut: encoded.wasCut && !mayCut }
  })
  if (ids.length > 0) return ids
  if (model.facts.firstToken === undefined) throw badRequest('The prompt is empty. Send a text.')
  return [model.facts.firstToken]
}
