// Sample requests for the handlers' descriptions.

/** A grey PNG of one pixel, in base64. */
export const sampleImage = {
  contentType: 'text/plain',
  body: 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg==',
}

/** A WAV file of two silent samples, in base64. */
export const sampleAudio = {
  contentType: 'text/plain',
  body: 'UklGRigAAABXQVZFZm10IBAAAAABAAEAgD4AAAB9AAACABAAZGF0YQQAAAAAAAAA',
}

export const sampleText = { body: 'A first sentence to try.' }
