# Writes design_cases.csv and design_cases.json: a synthetic stratified sample of clusters with a
# second phase, and what R's survey package makes of it. Run from this folder: Rscript design_cases.R
# Debian packages: r-base-core r-cran-survey r-cran-jsonlite
suppressMessages({library(survey); library(jsonlite)})
set.seed(1999)
clusters <- c(12, 8, 20, 10)
stratum <- rep(1:4, clusters)
size <- sample(5:14, length(stratum), replace = TRUE)
d <- data.frame(stratum = rep(stratum, size), psu = rep(sequence(clusters), size))
n <- nrow(d)
d$psus <- c(30, 200, 25, 10)[d$stratum]
d$rows <- c(400, 2500, 300, 150)[d$stratum]
d$w <- round(d$psus / clusters[d$stratum] * runif(n, 1, 3), 2)
d$x <- round(rnorm(n) + d$stratum / 2 + rep(rnorm(length(size), sd = 0.5), size), 3)
d$topic <- rbinom(n, 1, plogis(d$x - 1.5))
d$guess <- ifelse(runif(n) < 0.85, d$topic, 1 - d$topic)
d$real <- round(d$x^2 / 2 + d$topic + d$stratum + rep(rnorm(length(size)), size) + rnorm(n), 3)
d$binary <- rbinom(n, 1, plogis(d$x + 1.5 * d$topic - 2))
d$cell <- 2 * d$binary + d$guess
d$guessed <- c(1500, 300)[d$guess + 1]
d$second <- FALSE
for (k in 0:3) d$second[sample(which(d$cell == k), 40)] <- TRUE
write.csv(d, "design_cases.csv", row.names = FALSE)

pair <- function(f) list(coef = I(unname(coef(f))), se = I(unname(c(unlist(SE(f))))))
logistic <- function(design) pair(svyglm(binary ~ x + topic, design, family = quasibinomial(),
                                         control = glm.control(epsilon = 1e-14, maxit = 100)))
answers <- function(design) list(
  logistic = logistic(design), dof = degf(design),
  means = pair(svyby(~real, ~topic, design, svymean)),
  totals = pair(svyby(~real, ~topic, design, svytotal)))
clustered <- svydesign(~psu, strata = ~stratum, weights = ~w, fpc = ~psus, nest = TRUE, data = d)
one_phase <- lapply(list(
  strata = svydesign(~1, strata = ~stratum, weights = ~w, data = d),
  strata_sizes = svydesign(~1, strata = ~stratum, fpc = ~rows, data = d),
  one_size = svydesign(~1, fpc = rep(1000, n), data = d),
  clusters = svydesign(~psu, strata = ~stratum, weights = ~w, nest = TRUE, data = d),
  clusters_sizes = clustered,
  post_stratified = postStratify(clustered, ~guess, data.frame(guess = 0:1, Freq = c(3000, 2000)))
), answers)

second <- function(...) twophase(..., subset = ~second, data = d)
two_phase <- lapply(list(
  plain = second(list(~1, ~1), strata = list(NULL, ~cell)),
  sizes = second(list(~1, ~1), strata = list(~guess, ~cell), fpc = list(~guessed, NULL))), logistic)
write_json(list(survey_version = as.character(packageVersion("survey")), one_phase = one_phase,
                two_phase = two_phase), "design_cases.json", digits = NA, auto_unbox = TRUE)
