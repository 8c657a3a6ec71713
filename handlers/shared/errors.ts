/** An error that fails one request with status 400. */
export function badRequest(message: string): Error {
  return Object.assign(new Error(message), { statusCode: 400 })
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error)
}
