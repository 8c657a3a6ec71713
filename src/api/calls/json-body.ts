import { messageOf } from '../../core/errors.js'
import { isRecord } from '../../core/records.js'
import { badRequest } from '../../formats/bad-request.js'
import { parsePythonJson } from '../../formats/json.js'
import { checkNesting } from '../../formats/nesting.js'
import { decodeUnicode } from '../../formats/text.js'

/** For a route that must look inside the body, whatever its content type. An empty one is `{}`. */
export function readJsonObject(body: Uint8Array): Record<string, unknown> {
  const text = decodeUnicode(body)
  if (text === undefined) throw badRequest('The body must be JSON in UTF-8.')
  checkNesting(text)
  let value: unknown
  try {
    value = parsePythonJson(text.trim() || '{}')
  } catch (error) {
    throw badRequest(`The body is not valid JSON: ${messageOf(error)}`)
  }
  if (isRecord(value)) return value
  throw badRequest('The body must be a JSON object.')
}
