import aws4 from 'aws4'
import { ServeError } from '../../../base/core/errors.js'
import { withS3 } from './connect.js'

/** S3's own names. Other hosts below amazonaws.com, such as EC2's, belong to whoever rents them. */
const s3Host =
  /(?:^|\.)s3(?:-accesspoint|-accelerate|-external-1)?(?:-fips)?(?:\.dualstack)?(?:[.-]([a-z]{2,4}(?:-[a-z]+)+-\d+))?(?:\.vpce)?\.amazonaws\.com(?:\.cn)?$/

/**
 * Gives the headers that sign a GET with the server's own credentials. They are for S3 and for the
 * operator's endpoint: `first` must be one of them, and a redirect to any other host gets none.
 */
export function s3Signer(first: URL): Promise<(url: URL) => Record<string, string>> {
  return withS3(undefined, async (s3) => {
    const { endpoint, region } = s3.settings
    const isTrusted = (url: URL): boolean =>
      url.origin === endpoint?.origin || (url.protocol === 'https:' && s3Host.test(url.host))
    if (!isTrusted(first)) {
      throw new ServeError(
        'DOWNLOAD_FAILED',
        `s3_sse_kms does not sign a download from ${first.origin}`,
        "The server's AWS credentials go only to S3, over https, and to its AWS_ENDPOINT_URL. Leave s3_sse_kms out, or set that variable.",
      )
    }
    const credentials = await s3.credentials(first.origin)
    return (url) => {
      if (!isTrusted(url)) return {}
      const { host, pathname, search } = url
      const request = { host, path: pathname + search, region: s3Host.exec(host)?.[1] ?? region }
      const signed = aws4.sign({ ...request, service: 's3' }, credentials)
      const { Host: _, ...headers } = signed.headers ?? {}
      return headers as Record<string, string>
    }
  })
}
