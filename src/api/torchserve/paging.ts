import { wholeNumber } from '../../base/formats/values.js'

const pageLimit = 100

/** As in TorchServe, a last page that is exactly full still has a token. */
export function pageOf<Item>(
  query: Readonly<Record<string, unknown>>,
  all: readonly Item[],
): { nextPageToken: string | undefined; items: Item[] } {
  const asked = wholeNumber(0).parse(query.limit) ?? pageLimit
  const offset = wholeNumber(0).parse(query.next_page_token) ?? 0
  const end = offset + Math.min(asked, pageLimit)
  return {
    nextPageToken: end <= all.length ? String(end) : undefined,
    items: all.slice(offset, end),
  }
}
