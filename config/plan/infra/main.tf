# terraform_data needs no provider, and creates nothing outside the state file.
variable "release" {
  type = string
}

variable "api_token" {
  type      = string
  sensitive = true
}

resource "terraform_data" "image" {
  input = { release = var.release }
}

resource "terraform_data" "credentials" {
  input = var.api_token
}
