import { STATUS_CODES } from 'node:http'
const isPresent = (value) => value !== undefined
export const differences = [
  { id: 'x', anywhere: [
    { at: /^headers\.(pragma|cache-control|expires)$/, theirs: isPresent, ours: undefined },
    { at: 'headers.connection', theirs: 'close', ours: 'keep-alive' },
    { at: /^headers\.(date|keep-alive|server-timing|retry-after)$/, theirs: undefined, ours: isPresent },
    { at: 'headers.content-type', theirs: undefined, ours: isPresent },
    { at: 'phrase', theirs: '', ours: isPresent },
    { at: 'json.detail', theirs: undefined, ours: isPresent },
  ] },
]
