// KServe's first protocol: a list of instances in, and a list of predictions out.

import { badRequest } from '../../base/core/errors.js'
import { isRecord } from '../../base/core/records.js'
import { charsetOf, decodeCharacters } from '../../base/formats/body.js'
import { only, readFields } from '../../base/formats/fields.js'
import { parameterMap } from '../../base/formats/open-inference/request-fields.js'
import { jsonType, toJsonText } from '../../base/formats/payload.js'
import type { Catalog } from '../../serving/catalog.js'
import type { Item, ItemList } from '../../serving/list-requests.js'
import { jsonItem, textItem } from '../calls/items.js'
import { readJsonObject } from '../calls/json-body.js'
import type { Predictor } from '../calls/predictor.js'
import { withErrorText } from '../http/error-body.js'
import type { Exchange } from '../http/exchange.js'
import { methods, type Route } from '../http/route.js'
import { aboutOpenInference } from './about.js'

const besideInstances = {
  parameters: parameterMap,
  // TensorFlow Serving's clients send it.
  signature_name: only('serving_default', ''),
}

/** The parsed document, and the list's items. */
const copiesOfBody = 2

export function kserveV1Route(catalog: Catalog, predict: Predictor): Route {
  return {
    methods,
    paths: ['/v1/models/:model(^.+)::predict'],
    about: aboutOpenInference.predictV1,
    errorForm: withErrorText,
    handle: (exchange) =>
      exchange.withBody((body) => {
        const { target, callable } = catalog.find(exchange.param('model') ?? '')
        const { handlerKind, builtInHandler } = callable.first
        if (handlerKind === 'python') exchange.errorForm = undefined
        // One of these knows the protocol itself, and the other is treated as in TorchServe.
        const takesAll = builtInHandler?.input === 'tensors' || handlerKind === 'python'
        const document = takesAll ? undefined : withInstances(body, exchange)
        predict(exchange, target, body, { urlPath: '', list: document && instancesIn(document) })
      }, copiesOfBody),
  }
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
    keep(position, answer) {
      predictions[position] = toJsonText(answer)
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
