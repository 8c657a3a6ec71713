// KServe's first protocol: a list of instances in, and a list of predictions out.

import { isRecord } from '../../base/core/collections.js'
import { badRequest } from '../../base/core/errors.js'
import { charsetOf, decodeCharacters, jsonType, toJsonText } from '../../base/formats/body.js'
import { only, readFields } from '../../base/formats/fields.js'
import { parameterMap } from '../../base/formats/open-inference/request-fields.js'
import { type Item, type ItemList, jsonItem, textItem } from '../../serving/list-requests.js'
import { readJsonObject } from '../http/body-decoding.js'
import { kserveErrors } from '../http/errors.js'
import type { Exchange } from '../http/exchange.js'
import { anyMethod, type Route, route } from '../http/route.js'
import { jobPrediction } from '../jobs.js'
import { json, object } from '../openapi/schemas.js'
import { predict } from '../predictions.js'
import type { ApiContext } from '../routing.js'

const besideInstances = {
  parameters: parameterMap,
  // TensorFlow Serving's clients send it.
  signature_name: only('serving_default', ''),
}

/** The parsed document, and the list's items. */
const copiesOfBody = 2

export function kserveV1Route(context: ApiContext): Route {
  return route(anyMethod, '/v1/models/:model(^.+)::predict', {
    ...jobPrediction,
    description: "Predicts in KServe's first protocol.",
    body: json('One item for each prediction.', object({ instances: [{}] })),
    errorFormat: kserveErrors,
    handle: (exchange) =>
      exchange.withBody((body) => {
        const { target, servable } = context.catalog.find(exchange.param('model'))
        const { handlerKind, builtInHandler } = servable.first
        if (handlerKind === 'python') exchange.errorFormat = undefined
        // One of these knows the protocol itself, and the other is treated as in TorchServe.
        const takesAll = builtInHandler?.input === 'tensors' || handlerKind === 'python'
        const document = takesAll ? undefined : withInstances(body, exchange)
        predict(context, exchange, target, body, {
          urlPath: '',
          list: document && instancesIn(document),
        })
      }, copiesOfBody),
  })
}

/** Undefined for another body, which goes to the handler whole. */
function withInstances(body: Buffer, exchange: Exchange): Record<string, unknown> | undefined {
  const text = decodeCharacters(body, charsetOf(exchange.raw.headers['content-type']))
  return text?.includes('"instances"') ? readJsonObject(body, exchange) : undefined
}

/** The other keys, and those in `parameters`, are each item's fields, for its handler to judge. */
function instancesIn({ instances, ...rest }: Record<string, unknown>): ItemList {
  const { parameters, id: _, signature_name, ...others } = rest
  const given = readFields('The request', { parameters, signature_name }, besideInstances)
  const fields = { ...others, ...given.parameters }
  if (!Array.isArray(instances) || instances.length === 0)
    throw badRequest('The body must be {"instances": [...]}, with at least one instance.')
  const predictions = new Array<string>(instances.length)
  return {
    count: instances.length,
    nameAt: (position) => `instances[${position}]`,
    itemAt: (position) => ({ ...toItem(instances[position]), fields }),
    keep(position, payload) {
      predictions[position] = toJsonText(payload)
    },
    join: () => ({ contentType: jsonType, data: `{"predictions":[${predictions.join(',')}]}` }),
  }
}

function toItem(instance: unknown): Item {
  if (typeof instance === 'string') return textItem(instance)
  const encoded = base64In(instance) ?? base64In(onlyValueOf(instance))
  if (encoded === undefined) return jsonItem(instance)
  if (!/^[\w+/\s=-]*$/.test(encoded)) throw badRequest('Its "b64" value is not base64.')
  return { contentType: 'application/octet-stream', body: Buffer.from(encoded, 'base64') }
}

function base64In(value: unknown): string | undefined {
  const isEncoded =
    isRecord(value) && typeof value.b64 === 'string' && onlyValueOf(value) !== undefined
  return isEncoded ? String(value.b64) : undefined
}

function onlyValueOf(value: unknown): unknown {
  const values = isRecord(value) ? Object.values(value) : []
  return values.length === 1 ? values[0] : undefined
}
