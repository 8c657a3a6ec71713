// Joins the responses to a list's items.

import type { Payload } from '../../base/core/inference.js'
import { jsonType, textOf } from '../../base/formats/body.js'
import type { Item, ItemList } from '../../serving/list-requests.js'

interface Joining {
  /** The JSON for an item's response. Default: that response. */
  readonly write?: ((response: Payload) => string) | undefined
  /** The one item's JSON is the response, with no list around it. */
  readonly isBare?: boolean
}

/** Its response has an entry for each input. */
export function listOfEach<Input>(
  inputs: readonly Input[],
  toItem: (input: Input) => Item,
  { write = textOf, isBare = false }: Joining = {},
): ItemList {
  const entries = new Array<string>(inputs.length)
  return {
    count: inputs.length,
    nameAt: (position) => `inputs[${position}]`,
    itemAt: (position) => toItem(inputs[position] as Input),
    keep(position, response) {
      entries[position] = write(response)
    },
    join: () => ({ contentType: jsonType, data: isBare ? entries.join() : `[${entries.join()}]` }),
  }
}
