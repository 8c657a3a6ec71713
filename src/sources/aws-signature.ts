import { ServeError } from '../core/errors.js'

const variables = ['AWS_ACCESS_KEY_ID', 'AWS_SECRET_ACCESS_KEY', 'AWS_DEFAULT_REGION'] as const

/** Gives the headers that sign a GET of an S3 object with the server's own credentials. */
export async function s3Signer(
  env: NodeJS.ProcessEnv,
): Promise<(url: URL) => Record<string, string>> {
  const [accessKeyId, secretAccessKey, region = env.AWS_REGION] = variables.map((name) => env[name])
  if (!accessKeyId || !secretAccessKey || !region) {
    throw new ServeError(
      'DOWNLOAD_FAILED',
      'Cannot sign the download',
      `s3_sse_kms needs ${variables.join(', ')} in the server's environment.`,
    )
  }
  const credentials = { accessKeyId, secretAccessKey, sessionToken: env.AWS_SESSION_TOKEN }
  const { default: aws4 } = await import('aws4')
  return ({ host, pathname, search }) => {
    const request = { host, path: pathname + search, service: 's3', region }
    const { Host: _, ...headers } = aws4.sign(request, credentials).headers ?? {}
    return headers as Record<string, string>
  }
}
