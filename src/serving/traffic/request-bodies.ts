// The bodies of PUT /models/NAME/traffic and POST /feedback.

import { duration, matching, numberFrom, type ValueType } from '../../base/core/values.js'
import {
  described,
  optional,
  type Reader,
  required,
  section,
  switchable,
} from '../../base/formats/document.js'
import type { RetireRule, Weights } from '../../storage/serving-record.js'

const headerName = matching(
  /^[\w!#$%&'*+.^`|~-]{1,200}$/,
  'the name of a header, such as x-user-id',
)

const shortText: ValueType<string> = {
  expected: 'text of 1 to 1000 characters',
  schema: { type: 'string' },
  parse: (raw) => (typeof raw === 'string' && /^.{1,1000}$/s.test(raw) ? raw : undefined),
}

const retireRule: Reader<RetireRule | undefined> = switchable(
  section({
    confidence: optional(numberFrom(0.5, 0.999999), 0.95),
    tearDownAfter: optional(duration('seconds', { zero: true }), 600),
  }),
  false,
)

/** A key that is left out stays as it is, and `false` takes the setting away. */
function changeOf<Value>(read: Reader<Value | undefined>): Reader<Value | false | undefined> {
  return described(read.schema, (given) =>
    given.data === undefined ? undefined : (read(given) ?? false),
  )
}

export const ruleKeys = {
  stickyHeader: changeOf(
    described({ anyOf: [{ type: 'string' }, { type: 'boolean', enum: [false] }] }, (given) =>
      given.data === false ? undefined : required(headerName)(given).toLowerCase(),
    ),
  ),
  retire: changeOf(retireRule),
}

const weight = required(numberFrom(0, 1e9))

const weights = described<Weights | undefined>(
  { type: 'object', additionalProperties: weight.schema },
  (given) => {
    if (given.data === undefined) return undefined
    const example =
      'Write it as {"1.0": 90, "2.0": 10}, or as {} to send all to the default version.'
    const all = given.entries()?.map(([version, value]) => [version, weight(value)] as const)
    if (all === undefined) throw given.error('must be a map of versions to numbers', example)
    if (all.length === 0 || all.some(([, value]) => value > 0)) return all
    throw given.error('must give some version more than 0', example)
  },
)

const trafficKeys = section({ weights, ...ruleKeys })

export type TrafficUpdate = ReturnType<typeof trafficKeys>

export const trafficBody = described<TrafficUpdate>(trafficKeys.schema, (given) => {
  const update = trafficKeys(given)
  if (Object.values(update).some((value) => value !== undefined)) return update
  throw given.error('changes nothing', 'Send {"weights": {"1.0": 90, "2.0": 10}}.')
})

const response = section({ id: required(shortText), version: required(shortText) })

export const feedbackBody = section({
  model: required(shortText),
  winner: response,
  loser: response,
})

export type Feedback = ReturnType<typeof feedbackBody>
