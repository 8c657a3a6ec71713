// OpenAI's /v1/audio/transcriptions. See docs/openai.md. The form goes to the model as it came.

import { badRequest } from '../../base/core/errors.js'
import { headerParameters, mediaTypeOf, multipartType } from '../../base/formats/body.js'
import type { FormPart } from '../../base/formats/forms.js'
import { parseMultipart } from '../../base/formats/multipart.js'
import { type Route, route } from '../http/route.js'
import { anyContent, enumOf, field, object, prediction } from '../openapi/schemas.js'
import { predict } from '../predictions.js'
import type { ApiContext } from '../routing.js'
import { chooseModel } from './models.js'
import { openAiError } from './route.js'

const maxParts = 64
/** Enough for a part's headers and a model's name. */
const partHeadBytes = 20_000

export function transcriptionsRoute(context: ApiContext): Route {
  const schema = object({
    file: field('string', 'WAV, FLAC, MP3 or Ogg.', { format: 'binary' }),
    'model?': field('string', 'It may be left out if only one fits.'),
    'language?': 'string',
    'prompt?': 'string',
    'temperature?': 'number',
    'response_format?': enumOf(['json', 'text', 'verbose_json', 'srt', 'vtt']),
  })
  return route('POST', '/v1/audio/transcriptions', {
    description: 'Writes down what is said in a sound file.',
    headers: prediction.headers,
    body: { description: 'The request.', mediaType: multipartType, schema },
    responses: { ...prediction.responses, 200: anyContent('As response_format asks.') },
    errorFormat: openAiError,
    handle: (exchange) =>
      exchange.withBody(async (body) => {
        const parts = await partHeads(body, exchange.raw.headers['content-type'])
        const textOf = (name: string) => parts.find((it) => it.name === name)?.bytes.toString()
        if (textOf('file') === undefined)
          throw badRequest('The form has no "file". Add the sound as one.')
        const { target } = chooseModel(context.catalog, textOf('model'), 'transcriptions')
        // Without a format, the handler would respond as it does on /predictions.
        const fields = textOf('response_format') ? undefined : { response_format: 'json' }
        predict(context, exchange, target, body, { fields })
      }),
  })
}

/** The start of each part, so that this thread neither parses nor copies the sound. */
async function partHeads(body: Buffer, contentType = ''): Promise<FormPart[]> {
  if (mediaTypeOf(contentType) !== multipartType)
    throw badRequest(`The body must be ${multipartType}, as from curl -F model=NAME -F file=@FILE.`)
  const delimiter = `\r\n--${headerParameters(contentType).get('boundary')}`
  const heads: Buffer[] = []
  for (let start = 0; start !== -1; ) {
    if (heads.length > maxParts)
      throw badRequest(`The form has more than ${maxParts} parts, which is the limit.`)
    const end = body.indexOf(delimiter, start + 1, 'latin1')
    heads.push(body.subarray(start, end === -1 ? undefined : end).subarray(0, partHeadBytes))
    start = end
  }
  return parseMultipart(Buffer.concat(heads), contentType)
}
