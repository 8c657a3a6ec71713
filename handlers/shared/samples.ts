// Sample requests for the handlers' descriptions.

/** A grey PNG of one pixel, in base64. */
export const sampleImage = {
  contentType: 'text/plain',
  body: 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg==',
}

export const sampleText = { body: 'A first sentence to try.' }
