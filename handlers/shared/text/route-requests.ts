// The requests that only a protocol's route sends: to tokenize a text, and to read token ids.

import { badRequest } from '../../../src/base/core/errors.js'
import type { HandlerRequest } from '../../../src/base/core/handler.js'
import { text } from '../../../src/base/core/values.js'
import { pickFields } from '../../../src/base/formats/fields.js'
import type { Loaded } from '../loading.js'
import { takeRouteOptions } from '../route-options.js'
import type { Encoder } from './encoder.js'
import { decodeInputText } from './request.js'
import { textOfOwnIds, textOfTiktokenIds } from './token-ids.js'
import type { Tokenizer } from './tokenizer.js'

/** A text is tokenized whole, which takes about 200 bytes for each character. */
const maxTokenizedCharacters = 2 ** 17

/** The same handler, which takes those requests too. */
export function withRouteRequests(encoder: Encoder, handler: Loaded): Loaded {
  const { tokenizer } = encoder
  const promptOf = ({ fields }: HandlerRequest): string =>
    encoder.promptFor(pickFields('The request', fields, { prompt_name: text }))

  return {
    ...handler,
    async preprocess(request, context) {
      const { tokenize, add_special_tokens = true, ids, client_model } = takeRouteOptions(request)
      if (tokenize) {
        const whole = promptOf(request) + decodeInputText(request.body)
        request.state.tokenized = await tokensOf(whole, tokenizer, add_special_tokens)
        return []
      }
      if (ids === undefined) return handler.preprocess(request, context)
      if (ids === 'own' && promptOf(request) !== '')
        throw badRequest('A prompt cannot be added to token ids, which may hold it. Send the text.')
      const body =
        ids === 'own'
          ? await textOfOwnIds(request.body, tokenizer)
          : await textOfTiktokenIds(request.body, tokenizer, client_model)
      const { id, fields, parents, state } = request
      const asText = { headers: { 'content-type': 'text/plain' }, body, bytes: Buffer.from(body) }
      return handler.preprocess({ id, fields, parents, state, ...asText }, context)
    },
    combineResults: (results, request, context) =>
      request.state.tokenized ?? handler.combineResults?.(results, request, context) ?? results,
  }
}

/** As Text Embeddings Inference gives them, so the offsets count UTF-8 bytes. */
async function tokensOf(text: string, tokenizer: Tokenizer, addSpecialTokens: boolean) {
  if (text.length > maxTokenizedCharacters) {
    throw badRequest(
      `The text has ${text.length} characters, and at most ${maxTokenizedCharacters} are tokenized at once. Split it.`,
    )
  }
  const bytes = Buffer.from(text)
  const offsets = [0]
  for (const character of text) offsets.push((offsets.at(-1) ?? 0) + Buffer.byteLength(character))
  const tokens = await tokenizer.tokenize({ text }, { addSpecialTokens })
  return tokens.map(({ id, token, sequence, ...place }) => {
    if (sequence === undefined) return { id, text: token, special: true, start: null, stop: null }
    const [start, stop] = [offsets[place.start], offsets[place.end]]
    return { id, text: bytes.toString('utf8', start, stop), special: false, start, stop }
  })
}
