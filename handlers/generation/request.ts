// Takes a request apart into its texts and its parameters.
import type { HandlerRequest } from '../../src/core/handler.js'
import { isRecord } from '../../src/core/records.js'
import { preview } from '../../src/formats/fields.js'
import { badRequest } from '../shared/errors.js'
import { firstNamed, formInput, isUrlEncoded, payloadOf } from '../shared/form.js'
import { checked, decoded } from '../text/input.js'

const names = ['prompt', 'inputs', 'input', 'text', 'data', 'body']
const mostPrompts = 1024

type Keyed = Readonly<Record<string, unknown>>

export interface Ask {
  /** The JSON object that came. Undefined for a bare text or list. */
  readonly body: Keyed | undefined
  readonly input: unknown
  /** Where parameters may stand, the weakest first. */
  readonly sources: readonly Keyed[]
}

export function askIn(request: HandlerRequest): Ask {
  const payload = payloadOf(request, names)
  const fields = parameterFields(request)
  if (!isRecord(payload)) return { body: undefined, input: payload, sources: [fields] }
  const parameters = payload.parameters ?? {}
  if (!isRecord(parameters)) {
    throw badRequest(`"parameters" must be a map, not ${preview(parameters)}.`)
  }
  return {
    body: payload,
    input: firstNamed(payload, names),
    sources: [fields, payload, parameters],
  }
}

function parameterFields(request: HandlerRequest): Keyed {
  // In a workflow, the fields are parents' results.
  if (request.parents.length > 0) return {}
  if (!isUrlEncoded(request) || formInput(request, names) !== undefined) return request.fields
  // curl calls any body a form, but the "n=2" within a text is no parameter.
  const inText = new URLSearchParams(request.bytes.toString())
  const entries = Object.entries(request.fields)
  return Object.fromEntries(entries.filter(([key, value]) => !inText.has(key, String(value))))
}

export function textsIn({ body, input }: Ask): string[] {
  if (input === undefined || input === null) {
    throw badRequest(`Expected a text as the body or under "prompt", but got ${preview(body)}.`)
  }
  const items: unknown[] = Array.isArray(input) ? input : [input]
  if (items.length > mostPrompts) {
    throw badRequest(
      `The list has ${items.length} texts, and the limit is ${mostPrompts}. Split it.`,
    )
  }
  return items.map((item) => {
    if (typeof item === 'string' || Buffer.isBuffer(item)) return checked(decoded(item), Infinity)
    throw badRequest(`A prompt must be a text, not ${preview(item)}. Token ids are not taken.`)
  })
}
